// Package tui shows rollouts and their analyses in a terminal, as a tree beside the details of its chosen line.
//
// Invariants:
//   - Text from a file or a model is escaped before it is styled. There is no markup.
//   - A screen is exactly as high as the terminal, and never wider.
//   - Nothing touches the terminal before [Run], and only Update changes a model.
package tui

// Package textcraft is an environment in which a model crafts items from a stock, by recipes that it looks up,
// alone or with sub-agents. docs/textcraft.md is the guide.
//
// Invariants:
//   - A trajectory is credited only with what it and its descendants made, less what they used up.
//   - Every count lies between 1 and maxCount, so no product of a count and a recipe's number overflows.
//   - Recipes may form cycles. The ways in a book never do.
package textcraft

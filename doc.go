// Package lockstep is the front door for Go programs: it opens a model by name on the best device.
// Package grpo trains what it returns, and package engine has the primitives for other algorithms.
package lockstep

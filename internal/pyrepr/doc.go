// Package pyrepr spells strings and numbers as Python's repr does, for prompts that must match those that
// Python would make.
package pyrepr

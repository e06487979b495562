// Command lockstep trains LoRA adapters for language models, and runs them.
//
// Results go to standard output and everything else to standard error. It exits with 0, with 1 on
// failure, and with 2 on bad usage. This package holds flags only; docs/commands.md describes them.
package main

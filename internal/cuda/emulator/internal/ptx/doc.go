// Package ptx translates PTX to C++ that runs against the emulator's thread.h and arithmetic.h.
//
// A kernel becomes one function that does the work of one thread: registers are local variables, branches
// are gotos, and whatever touches memory or other threads is a call that carries its PTX line. Nothing is
// guessed: an instruction, modifier or directive that is not known here is an error that names it.
package ptx

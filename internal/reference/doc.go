// Package reference holds tests only. They build the lockstep command, use it as a user would, and
// compare its output with Transformers, PEFT and PyTorch, which run live in float64.
//
// They are behind the build tag reference, download a small model, and need LOCKSTEP_REFERENCE_PYTHON
// to name a Python that has those libraries. With -v they print the differences that they measure.
package reference

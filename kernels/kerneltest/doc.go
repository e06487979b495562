// Package kerneltest checks a [kernels.Backend] against the contract of package kernels. It does not
// import package testing, so that a program can test the device that it finds.
//
// A conformance check compares an op with naive float64 code that reads the same rounded inputs. An
// equality check, whose name contains "/bits/", compares the back end with itself, bit for bit.
//
// All checks keep to these rules:
//
//   - Inputs are seeded by the check's name, so a failure repeats.
//   - Outputs, pages, the gaps between rows and a guard zone at each end of a tensor start as NaN. A
//     result that is not finite fails, and so does a write to a gap, a guard zone or an input.
//   - A result may be off by one rounding to its type, plus the fp32 error of a sum of that length.
//     Where the contract rounds an intermediate that is also an output, the oracle goes on from the
//     back end's value, so errors do not compound.
package kerneltest

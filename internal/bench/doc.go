// Package bench measures a device: single kernels, decoding, whole training steps, and a tiny run that must learn.
//
// No time is reported for a wrong result. A kernel's output is compared with float64 code before it
// is timed, and a step fails unless the sampler's and the trainer's logprobs agree in every bit.
//
// Each benchmark returns a report that prints as a table and marshals as JSON. When it fails midway,
// it returns what it has measured along with the error. The caller opens and closes the device.
package bench

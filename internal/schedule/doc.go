// Package schedule decides what each training step does: which rows it takes, at which learning rate,
// and with which random numbers.
//
// Each of these is a function of the settings and the step's number alone, so there is no state to
// save. Steps count from 1. An epoch takes every row once, and its last batch may be short or left out.
package schedule

// Package doctor reports what a machine offers, and tests every kernel on its device.
package doctor

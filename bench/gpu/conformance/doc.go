// Command conformance runs package kerneltest on a device, for machines that have no Go.
package main

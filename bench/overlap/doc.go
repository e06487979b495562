// Command overlap measures the episodes a minute that training gets through when tools are slow, with and
// without rollouts that overlap it. It trains a tiny model with random weights on the CPU, and mostly sleeps.
// It fails unless a staleness of 3 gives at least twice the rate of 0.
package main

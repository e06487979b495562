//go:build !linux

package datafile

func inMemory(string) bool { return false }

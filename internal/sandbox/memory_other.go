//go:build !linux

package sandbox

import "context"

// watchMemory is never reached, because bubblewrap needs Linux.
func watchMemory(context.Context, string, int64) {}

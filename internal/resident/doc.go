// Package resident reads how much of this process is in memory, mapped files included. It works on Linux only.
package resident

// Package filelock lets processes take turns at writing a folder.
package filelock

package access

// openFileLimit knows none, because Windows allows a process millions of handles.
func openFileLimit() (limit uint64, known bool) { return 0, false }

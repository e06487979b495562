// Package runs keeps track of runs: their folders and manifests, the user's list of them, and the way
// to stop one.
//
// Invariants:
//   - A folder has one writer. One that holds anything is given only to the run that resumes it.
//   - A run is alive exactly while it holds the lock on its entry in the list. No process id is stored,
//     and no signal is sent: a run watches for a request to stop.
//   - The list only points at folders. Losing it loses no result, and a run goes on without it.
package runs

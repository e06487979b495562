// Package credentials keeps the keys that `lockstep login` was given, in one file that only the user can read.
//
// Invariants:
//   - A key is found only by the service and the whole address that it was stored for.
//   - No error quotes a key, or anything that may be one.
//   - The file is replaced in one step, and one that is damaged or of a newer version is never replaced.
package credentials

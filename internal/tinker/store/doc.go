// Package store keeps a server's sessions, training runs and saved weights in one folder.
//
// Invariants:
//   - One process has the folder open. One of a newer version, or of another base model, is refused untouched.
//   - Every change takes effect by renaming one record, after all that it names is on the disk. So a kill leaves
//     the state from before a change or from after it.
//   - Records and weights are checked against their checksums before they are used.
//   - No text from a client is part of a file's name, and owners are stored as salted hashes.
//   - What belongs to another owner looks as if it did not exist, except that anyone may read a published checkpoint.
//   - Maps and slices in what is passed and returned are shared, so nobody may write to them.
//   - A Store is safe for concurrent use.
package store

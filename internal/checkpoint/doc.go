// Package checkpoint keeps folders, most of them numbered by step, that are either whole or known to be damaged.
//
// Invariants:
//   - A checkpoint gets its name in one step, after all of it is on the disk, and loses it in one step.
//   - Nothing is read from a checkpoint, apart from its version, before every file matches its checksum.
//   - A checkpoint of a newer version is an error, never damage, so that nothing replaces it.
package checkpoint

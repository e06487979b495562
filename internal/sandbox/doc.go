// Package sandbox runs commands that are not trusted: in a container made from an image, under
// bubblewrap, or, only when that is asked for by name, unconfined.
//
// Invariants:
//   - A back end is never replaced by a weaker one. What cannot be had is an error that says why.
//   - The commands of a Box share files and a loopback interface. Two boxes share no files.
//   - Every Box has a keeper: a shell that waits for the end of a pipe from this process, and takes the
//     box with it. Close and kill -9 thus clean up in the same way.
//   - The values of environment variables never appear on a command line, and names from a project are
//     never read as options.
package sandbox

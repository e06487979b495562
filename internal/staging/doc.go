// Package staging writes folders so that a crash or a full disk never leaves half a file under its
// final name.
package staging

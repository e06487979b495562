package datafile

import "fmt"

// The limits are listed in docs/limits.md.
const (
	maxRecordBytes = 64 << 20 // as UTF-8
	maxDepth       = 500
	maxColumns     = 16384 // as in Excel
	maxPageBytes   = 256 << 20
	maxFooterBytes = 64 << 20

	// A compressed file may expand to freeExpansion bytes and maxExpansion times its own size.
	freeExpansion = 4 << 30
	maxExpansion  = 100
)

var (
	errTooLong  = fmt.Errorf("longer than the limit of %d MiB", maxRecordBytes>>20)
	errTooDeep  = fmt.Errorf("the row is nested deeper than the limit of %d levels: flatten it", maxDepth)
	errTooWide  = fmt.Errorf("the table has more than the limit of %d columns: remove those that are not used", maxColumns)
	errExpanded = fmt.Errorf("the file expands past the limit of %d GiB and %d times its size: save it as plain JSON Lines",
		freeExpansion>>30, maxExpansion)
)

func expandsTooFar(compressed, expanded int64) bool {
	return expanded > freeExpansion+maxExpansion*compressed
}

// Package stats puts 95% confidence intervals on what an evaluation measured.
//
// Invariants:
//   - The row is the unit. Samples of one row are not independent, so they never count as more rows.
//   - Every interval is a formula: nothing is resampled, and equal inputs give equal results.
//   - The interval of a share holds its value, lies within the possible values, and is never a point.
package stats

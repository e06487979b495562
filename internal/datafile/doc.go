// Package datafile reads a data file, however it was saved, as a sequence of JSON values: JSON Lines,
// a JSON list, CSV, TSV or Parquet, in any Unicode encoding, with or without gzip.
//
// Invariants:
//   - Everything in a file but blank lines and a table's index column ends up in a record or in an error.
//   - An error starts with the file's name and, where there is one, the line.
//   - A record is valid UTF-8 within the limits. One that lies on one line of a JSON file is not parsed
//     here: the caller parses it anyway, and can do so on many cores.
//   - Memory depends on the largest record or Parquet page, never on the size of the file.
//   - Read returns the bytes that Records gave, or an error.
package datafile

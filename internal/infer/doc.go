// Package infer tokenizes, scores and continues the rows of a data file.
//
// Invariants:
//   - There is one result a row, in the rows' order, and it does not depend on the other rows' content.
//   - Every row is read and checked before the model's weights are fetched.
//   - The tokenizer is loaded only if something needs it.
package infer

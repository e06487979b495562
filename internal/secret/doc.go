// Package secret tells which values are secrets, and blanks them in text.
//
// Invariants:
//   - A value is found as it is, and as JSON, Python's repr and URLs spell it.
//   - In messages a part of a credential is found too, since messages get cut and wrapped.
//   - What a model reads loses whole credentials only: the model learns from the rest.
//   - How a text is split into writes does not change what a Writer hides.
//   - This guards against accidents. Code that encodes a secret, say in base64, gets it through.
package secret

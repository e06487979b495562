// Package tokenizer implements byte-level BPE from a Hugging Face tokenizer.json.
//
// Invariants:
//   - Encode and Decode give what the Hugging Face tokenizers library gives for the same file, with no
//     tokens added, skipped, padded or cut off. docs/tokenizers.md lists the known exceptions.
//   - A setting that changes the tokens and is not implemented is refused by name. Built with
//     -tags hftokenizers, such a file is handed to the Rust library instead.
//   - A Tokenizer is safe for concurrent use, and its memory is bounded.
//
// Text passes through four stages, a file each: added tokens are cut out (added.go), the rest is normalized
// (normalize.go) and split into words (split.go, words.go), and each word's bytes are merged (bpe.go).
package tokenizer

// Package wire holds the messages of the Tinker API, for servers and clients alike. All of them are JSON,
// through encoding/json. Those that carry tensors also have a protobuf form.
//
// Invariants:
//   - A null reads like an absent field, and unknown fields are skipped. Where the default is not zero, the
//     field is a pointer or the decoder fills the default in.
//   - A float32 keeps its bits in both encodings, even when the reader parses JSON numbers as float64.
//   - Decoding allocates in proportion to its input. A sparse tensor stays sparse until a caller, who has
//     checked its size, expands it.
//   - Fields marked as extensions are Lockstep's own. Send them only to a server that reports [Extensions].
package wire

// Prefix is the start of every route's path.
const Prefix = "/api/v1/"

// The two content types.
const (
	JSON     = "application/json"
	Protobuf = "application/x-protobuf"
)

// Package serve is `lockstep serve`: one base model behind the Tinker and OpenAI APIs.
//
// Invariants:
//   - What the user can get wrong is found before the weights are loaded: keys, address, adapters, memory, state.
//   - Every request passes the gate of package access first. Only health and signed downloads need no key.
//   - Health never recovers. After a panic in a handler the server keeps answering, so that clients can save,
//     and reports itself as failing. After a failure of the device it stops, with an error.
//   - No metric has a label that a client chooses, or that tells one key from another.
package serve

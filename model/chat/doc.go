// Package chat turns conversations into tokens with a model's own Jinja chat template, and replies back
// into messages.
//
// Invariants:
//   - Encode gives the tokens of Transformers' apply_chat_template. docs/tokenizers.md lists the exceptions.
//   - Supervised trains each assistant turn after exactly the tokens that Encode gives for the messages
//     before it, which is the context that the turn would be sampled in.
//   - Key order and the difference between 1 and 1.0 survive from the JSON to the prompt.
//   - A template cannot change the caller's messages, and a Format is safe for concurrent use.
//
// The Jinja engine differs from Python's in ways that would silently change prompts, so a template is first
// cut into tags (scan.go) and rewritten (rewrite.go) to call the functions in filters.go.
package chat

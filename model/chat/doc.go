// Package chat turns conversations into tokens with a model's own Jinja chat template, and replies back
// into messages. gpt-oss's Harmony format takes the place of that model's template (harmony.go).
//
// Invariants:
//   - Encode gives the tokens of Transformers' apply_chat_template, or for Harmony those of the openai-harmony
//     package. docs/tokenizers.md lists the exceptions.
//   - Continue only appends, and Revise only drops and replaces: a sampled token is never encoded again.
//   - Supervised trains each assistant turn in the context that it would be sampled in: Encode's tokens after
//     a user's message, and Continue's after tools' results.
//   - A tool's result never becomes a control token, or a tag like <think> (plain.go).
//   - A Splitter never returns a call's markup as content, however the reply is cut into pieces.
//   - Every template takes tools. One that ignores them is given them as text (hermes.go).
//   - Key order and the difference between 1 and 1.0 survive from the JSON to the prompt.
//   - A template cannot change the caller's messages, and a Format is safe for concurrent use.
//   - A rendering's steps and memory are counted (meter.go), so a faulty template fails soon, and alike everywhere.
//
// The Jinja engine differs from Python's in ways that would silently change prompts, so a template is first
// cut into tags (scan.go) and rewritten (rewrite.go) to call the functions in filters.go.
package chat

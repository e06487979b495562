// Package openai serves the OpenAI API's models, completions and chat completions, under /v1.
//
// A route reads its parameters (params.go) into a job, which samples (job.go) and hands out each choice's progress
// as deltas (choice.go). The route's layout turns those into JSON, whole or as events (reply.go).
//
// Invariants:
//   - A streamed reply adds up to the whole one, because both are made from the same deltas.
//   - A delta holds whole characters, and nothing that may become a stop string.
//   - The engine only appends to a choice and never waits for a reader. A write that fails ends the job.
//   - A parameter is honoured, known not to change the result, or refused by name.
//   - Nothing is written before the first token, so a refusal has its own status even if a stream was asked for.
//   - Keys and origins are checked before this handler, and Models decides what a caller may see.
package openai

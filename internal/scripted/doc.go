// Package scripted plays problems through the real grpo and agent code with a function in place of a model, for
// tests and for warm-up data.
//
// A token is a byte. A reply calls a tool with <tool_call>{"name": ..., "arguments": {...}}</tool_call>, which
// [ToolCall] writes.
package scripted

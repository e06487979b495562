// Package harness gives a project's episodes their tools and their rewards, wherever those run: in Go,
// in Python workers, in a sandbox, or on an MCP server.
//
// Invariants:
//   - Open reports every problem that it can know of, at once. With Options.Static none of the project's
//     code runs, and nothing is installed, pulled or built.
//   - What the model did wrong is an error for it to read. What a server or a sandbox did wrong leaves
//     the episode unscored.
//   - A function marked sandbox=True is never called outside its episode's box.
//   - No error and no output holds a secret, and no tool's result or schema a credential.
//   - Without rewards.py and a tools file, no Python is needed or started.
package harness

// Package project reads a project folder: config.yml, its overrides, and the rows of the data files.
//
// Invariants:
//   - A key or a row field is honoured, refused by name, or named in a notice. None is ignored, apart
//     from labels and a row's own extra fields.
//   - Every record of a data file becomes a row or a problem. No row is dropped or cut.
//   - Rows stay on disk. Load parses each once, and a row is parsed again whenever it is asked for.
//   - One call reports all problems, each with its file and line.
//   - The address of an MCP server appears in no message, and only its host in a marshalled Config.
//   - Nothing here writes to the project or runs the project's code.
package project

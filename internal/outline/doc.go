// Package outline finds a project's rewards and tools, and what is wrong with them, by parsing its
// Python files.
//
// Invariants:
//   - None of the project's code runs, and nothing is imported from its folder or its environment.
//   - One call reports all problems, each with its file and line. A syntax error hides the rest of its file.
//   - What only running the code could tell is marked as not exact or not complete, and is never a problem.
//   - An exact schema has the bytes that a worker reports, because the same code makes both.
package outline

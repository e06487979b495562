// Package codegrep is an environment in which a model searches a repository for the files that a described change
// touches, and is scored by F1. docs/codegrep.md is the guide.
//
// Invariants:
//   - The model's paths are only looked up in a list of one commit's files. Nothing that it writes reaches git or
//     the file system, so it cannot read other commits or follow a link.
//   - A row's repository and commit are checked against a pattern before they become a path or an argument.
//   - Only env.options.clone_from lets git use a transport.
package codegrep

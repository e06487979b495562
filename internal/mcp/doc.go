// Package mcp lists and calls the tools of a Model Context Protocol server, over streamable HTTP or SSE.
//
// Invariants:
//   - An error shows no part of the URL but its host.
//   - A call is sent again only if the server cannot have run it.
//   - A tool's own failure is told apart from the server's, which is ErrUnavailable.
//   - Content that is not text is named in the result, never dropped.
//   - A reply or result over its limit is an error of that call, never cut.
package mcp

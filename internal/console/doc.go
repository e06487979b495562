// Package console writes notices and progress for a person: a bar on a terminal, plain lines elsewhere.
//
// Everything that passes through it is escaped, so text from a model, a data file or a reward can
// never act on a terminal. A failed write is ignored: a closed terminal must not end a run.
package console

// Package sft is supervised fine-tuning: cross entropy on the marked tokens of fixed sequences.
//
// A step's loss is the mean over all marked tokens of its batch, so it does not depend on how the
// engine packs them.
package sft

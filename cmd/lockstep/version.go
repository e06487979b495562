package main

import (
	"cmp"
	"runtime/debug"
	"strings"
)

// stampedVersion is set by the Makefile, through the linker.
var stampedVersion string

// archivedVersion is filled in by `git archive`, as .gitattributes asks: any tag, and then the commit.
const archivedVersion = "$Format:%(describe:tags) %h$"

// version returns the tag or commit that the program was built from.
func version() string {
	var module string
	if info, ok := debug.ReadBuildInfo(); ok {
		module = info.Main.Version
	}
	return chooseVersion(stampedVersion, archivedVersion, module)
}

// chooseVersion puts the Go tool's version last, since for an archive unpacked inside another clone it is not ours.
func chooseVersion(stamped, archived, module string) string {
	if module == "(devel)" {
		module = ""
	}
	for word := range strings.FieldsSeq(archived) {
		if !strings.Contains(word, "%") { // which is a placeholder still
			return cmp.Or(stamped, word)
		}
	}
	return cmp.Or(stamped, module, "unknown")
}

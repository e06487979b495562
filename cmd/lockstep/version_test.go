package main

import "testing"

func TestVersionComesFromTheBestSource(t *testing.T) {
	const unfilled = "$Format:%(describe:tags) %h$"
	for _, c := range []struct{ build, stamped, archived, module, want string }{
		{"make", "v1.2.0-dirty", unfilled, "v1.2.0+dirty", "v1.2.0-dirty"},
		{"make with VERSION, in an archive", "v2", "v1.2.0 55e32a8", "(devel)", "v2"},
		{"go install", "", unfilled, "v1.2.0", "v1.2.0"},
		{"an archive of a tag", "", "v1.2.0 55e32a8", "(devel)", "v1.2.0"},
		{"an archive with no tag", "", " 55e32a8", "(devel)", "55e32a8"},
		{"an archive by an old git", "", "%(describe:tags) 55e32a8", "(devel)", "55e32a8"},
		{"a plain copy", "", unfilled, "(devel)", "unknown"},
	} {
		if got := chooseVersion(c.stamped, c.archived, c.module); got != c.want {
			t.Errorf("%s: got %q, want %q", c.build, got, c.want)
		}
	}
}

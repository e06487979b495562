package infer

import (
	"bytes"
	"strings"
	"testing"
)

func TestRowsInAnyFormat(t *testing.T) {
	const want = "{\"tokens\":[1,2]}\n{\"tokens\":[3]}\n"
	for _, c := range []struct{ name, content, fault string }{
		{"rows.json", "[{\"tokens\": [1, 2]},\n {\"tokens\": [3]}]", ""},
		{"rows.csv", "tokens,text\n\"[1, 2]\",\n[3],\n", ""},
		{"rows.csv", "tokens\n\"[1, 2]\"\n[3]\n[4 5]\n", "rows.csv:4: the column tokens must hold a list as JSON"},
		{"stdin", want + `{"tokens":[4],"tokens":[5]}`, "stdin:3: a key appears twice"},
	} {
		var out bytes.Buffer
		err := Tokenize(t.Context(), Input{Model: t.TempDir(), Reader: strings.NewReader(c.content), Name: c.name}, &out)
		if out.String() != want || (err == nil) != (c.fault == "") || err != nil && !strings.HasPrefix(err.Error(), c.fault) {
			t.Errorf("%q gave %q and the error %v", c.content, &out, err)
		}
	}
}

package secret

import (
	"math/rand/v2"
	"strings"
	"testing"
)

const key = "sk-4f9aQz71LmX0bT2cVd85"

func TestWhatIsBlanked(t *testing.T) {
	var s Set
	s.AddEnvironment([]string{
		"STRIPE_KEY=" + key, "DB_PASSWORD=a\"b'c\\d é/1", "PEM_KEY=first line 1\nsecond line 2", "EDITOR=some-editor",
		"PIP_EXTRA_INDEX_URL=https://one.test/simple https://ann:p%40ssw0rd-9@two.test/simple", "SSH_KEY=" + t.TempDir(),
	})
	s.Add("BUCKET", "private-bucket")
	s.Add("SHORT_KEY", "abc1")
	s.Add("A_TOKEN", "12345678ab")
	s.Add("B_TOKEN", "78abcdefgh")
	s.AddURL("https://mcp.test/search-tools/9b1deb4d-3b7d-4bad-9bdd-2b0d7b3dcb6d/mcp?format=markdown&apiKey=tvly-abcdef")
	const same = ""
	for _, c := range []struct{ text, foreign, data string }{
		{"Bearer " + key + ".", "Bearer [secret].", "Bearer [secret]."},
		{"cut: " + key[:15] + "...", "cut: [secret]...", same},
		{key[9:] + " is the end", "[secret] is the end", same},
		{`{"p": "a\"b'c\\d \u00e9/1"}`, `{"p": "[secret]"}`, `{"p": "[secret]"}`},
		{`'a"b\'c\\d é/1'`, `'[secret]'`, `'[secret]'`},
		{"?p=a%22b%27c%5Cd+%C3%A9%2F1", "?p=[secret]", "?p=[secret]"},
		{"> second line 2\n", "> [secret]\n", "> [secret]\n"},
		{"p@ssw0rd-9 or p%40ssw0rd-9", "[secret] or [secret]", "[secret] or [secret]"},
		{"12345678abcdefgh", "[secret]", "[secret]"},
		{"/9b1deb4d-3b7d-4bad-9bdd-2b0d7b3dcb6d tvly-abcdef", "/[secret] [secret]", "/[secret] [secret]"},
		{"in private-bucket", "in [secret]", same},
		{"abc1 some-editor search-tools markdown https://one.test/simple", same, same},
	} {
		for blanker, want := range map[*Blanker]string{s.ForForeignText(): c.foreign, s.ForData(): c.data, nil: same} {
			if want == same {
				want = c.text
			}
			if got := blanker.Blank(c.text); got != want {
				t.Errorf("%q became %q, want %q", c.text, got, want)
			}
		}
	}
}

func TestWritesMayBeSplitAnywhere(t *testing.T) {
	var s Set
	s.Add("API_KEY", key)
	s.Add("BUCKET", "private-bucket")
	blanker, random := s.ForForeignText(), rand.New(rand.NewPCG(1, 2))
	// Without newlines the line outgrows the buffer, with a secret at almost every place where it is cut.
	for _, separator := range []string{"\n", " ", "  ", "..."} {
		text := strings.Repeat(key+separator+"private-bucket"+separator, 6000) + key
		var out strings.Builder
		w := blanker.Writer(&out)
		for rest := text; rest != ""; {
			count := min(len(rest), 1+random.IntN(20))
			_, _ = w.Write([]byte(rest[:count]))
			rest = rest[count:]
			if len(w.pending) > maxPending+100 {
				t.Fatalf("%d bytes are held back", len(w.pending))
			}
		}
		w.Flush()
		if want := strings.Repeat(Mark+separator, 12000) + Mark; out.String() != want {
			t.Errorf("with %q, this is left: %.100q", separator, strings.Trim(strings.ReplaceAll(out.String(), Mark+separator, ""), separator))
		}
	}
}

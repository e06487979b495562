package credentials

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"lockstep/internal/statedir"
)

func newFile(t *testing.T) string {
	t.Setenv(statedir.Variable, filepath.Join(t.TempDir(), "state"))
	path, err := Path()
	must(t, err)
	return path
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func TestAKeyIsFoundOnlyWhereItWasStored(t *testing.T) {
	newFile(t)
	must(t, Store(t.Context(), Login{Engine, "https://example.com/team", "old"}))
	must(t, Store(t.Context(), Login{Engine, "https://example.com/team", "new"}))
	all, err := Read()
	must(t, err)
	for address, want := range map[string]string{
		"https://example.com/team": "new", "HTTPS://Example.com:443/team/": "new",
		"http://example.com/team": "", "https://example.com": "", "https://example.com/team/b": "",
		"https://example.com:8443/team": "", "https://a.example.com/team": "", "https://example.com/teams": "",
	} {
		if got := all.Key(Engine, address); got != want {
			t.Errorf("%s: got %q, want %q", address, got, want)
		}
	}
	if all.Key(Hub, "https://example.com/team") != "" || len(all) != 1 || strings.Contains(fmt.Sprint(all), "new") {
		t.Errorf("got %v", all)
	}
}

func TestLoginsAtOnceAllCountAndStayPrivate(t *testing.T) {
	path := newFile(t)
	var group sync.WaitGroup
	for i := range 3 {
		group.Go(func() {
			if err := Store(t.Context(), Login{Engine, fmt.Sprint("http://localhost:", i+1), "key"}); err != nil {
				t.Error(err)
			}
		})
	}
	group.Wait()
	must(t, CheckPrivate())
	must(t, os.Chmod(path, 0o644))
	if CheckPrivate() == nil {
		t.Error("a file that all may read passes for private")
	}
	removed, err := Remove(t.Context(), func(l Login) bool { return l.URL == "http://localhost:2" })
	must(t, err)
	must(t, CheckPrivate())
	if left, err := Read(); err != nil || len(removed) != 1 || len(left) != 2 {
		t.Errorf("removed %v and left %v: %v", removed, left, err)
	}
}

func TestAFileThatCannotBeReadIsLeftAlone(t *testing.T) {
	for content, want := range map[string]string{
		`{"version": 2, "logins": "Zq7x"}`: "version 2", `{"version": 1, "logins": [Zq7x`: "damaged", `{}`: "damaged",
	} {
		path := newFile(t)
		must(t, os.MkdirAll(filepath.Dir(path), 0o700))
		must(t, os.WriteFile(path, []byte(content), 0o600))
		err := Store(t.Context(), Login{Hub, "https://example.com", "key"})
		if now, _ := os.ReadFile(path); err == nil || !strings.Contains(err.Error(), want) || string(now) != content {
			t.Errorf("%s became %s: %v", content, now, err)
		}
	}
}

func TestReadKey(t *testing.T) {
	for input, want := range map[string]string{
		"k-1": "k-1", "\ufeff k-1\r\n": "k-1", "\xff\xfek\x00-\x001\x00\r\x00\n\x00": "k-1",
		"\n": "", "Zq7x two": "", "Zq7x\ntwo": "", "Zq7xé": "", strings.Repeat("Zq7x", maxKeyBytes): "",
	} {
		got, err := ReadKey(strings.NewReader(input))
		if got != want || (err == nil) != (want != "") || strings.Contains(fmt.Sprint(err), "Zq7x") {
			t.Errorf("%.20q: got %q, %v", input, got, err)
		}
	}
}

func TestAddress(t *testing.T) {
	for text, want := range map[string]string{
		"localhost:8000": "http://localhost:8000", "[::1]:80/": "http://[::1]", "http://example.com:8080": "http://example.com:8080",
		"example.com:8000": "", "Zq7x": "", "ftp://example.com": "", "https://Zq7x@example.com": "", "https://example.com?key=Zq7x": "",
	} {
		got, err := Address(text)
		if got != want || (err == nil) != (want != "") || strings.Contains(fmt.Sprint(err), "Zq7x") {
			t.Errorf("%s: got %q, %v", text, got, err)
		}
	}
	if !InTheClear("http://example.com") || InTheClear("https://example.com") || InTheClear("http://127.0.0.1:1") {
		t.Error("InTheClear is wrong")
	}
}

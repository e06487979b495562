package access

import (
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"unicode/utf16"
)

const (
	firstKey  = "tml-first-0123456789abcdef"
	secondKey = "tml-second-0123456789abcdef"
)

func keyFile(t *testing.T, content string) string {
	path := filepath.Join(t.TempDir(), "keys")
	check(t, os.WriteFile(path, []byte(content), 0o600))
	return path
}

func keysOf(t *testing.T, variable string) Keys {
	keys, err := ReadKeys("", variable)
	check(t, err)
	return keys
}

func asUTF16(text string) string {
	encoded := []byte{0xff, 0xfe}
	for _, unit := range utf16.Encode([]rune(text)) {
		encoded = append(encoded, byte(unit), byte(unit>>8))
	}
	return string(encoded)
}

func TestAFileOfKeysReadsAlikeHoweverItWasSaved(t *testing.T) {
	clean := "a:" + firstKey + "\n\n# a comment\n  b : " + secondKey + "\n"
	for _, content := range []string{clean, "\ufeff" + clean, strings.ReplaceAll(clean, "\n", "\r\n"), strings.TrimSpace(clean), asUTF16(clean)} {
		keys, err := ReadKeys(keyFile(t, content), "c:tml-third, c:tml-fourth")
		check(t, err)
		for key, want := range map[string]string{firstKey: "a", secondKey: "b", "tml-third": "c", "tml-fourth": "c", firstKey + "x": "", "": ""} {
			if owner, known := keys.find(key); owner != want || known != (want != "") {
				t.Errorf("in %q, %q belongs to %q, want %q", content, key, owner, want)
			}
		}
		if len(keys.Notices) > 0 {
			t.Error(keys.Notices)
		}
	}
}

func TestAnUnnamedKeyKeepsItsOwnerWhereverItIsListed(t *testing.T) {
	alone, listed := keysOf(t, firstKey), keysOf(t, secondKey+","+firstKey)
	// Saved runs belong to this name, so it may never change. It is from sha256sum.
	const want = "key-b4e8a4b245b7203bfbc4ea3a"
	for _, keys := range []Keys{alone, listed} {
		if owner, _ := keys.find(firstKey); owner != want {
			t.Errorf("the owner is %q, want %q", owner, want)
		}
	}
	if owner, _ := listed.find(secondKey); owner == want || owner == "" {
		t.Errorf("the other key's owner is %q", owner)
	}
}

func TestMistakesInKeysAreLocatedButNotQuoted(t *testing.T) {
	for content, want := range map[string]string{
		"# none\n":                           "holds no keys",
		"\nname " + firstKey:                 "keys:2: write KEY or NAME:KEY",
		firstKey + ":name":                   "keys:1: write NAME:KEY",
		"../a:" + firstKey:                   "keys:1: write NAME:KEY",
		"name:":                              "keys:1: write KEY",
		firstKey + "é":                       "keys:1: write KEY",
		"a:" + firstKey + "\nb:" + firstKey:  "keys:2: this key has another name at",
		firstKey + strings.Repeat("x", 1000): "keys:1: write KEY",
	} {
		_, err := ReadKeys(keyFile(t, content), "")
		if err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), firstKey) {
			t.Errorf("%.60q: got %v, want %q", content, err, want)
		}
	}
	if _, err := ReadKeys(firstKey, ""); err == nil || strings.Contains(err.Error(), firstKey) {
		t.Errorf("a key in place of the file's name: got %v", err)
	}
}

func TestDoubtfulKeysAreNoticed(t *testing.T) {
	path := keyFile(t, "sk-not-for-tinker\n"+NewKey())
	check(t, os.Chmod(path, 0o644))
	keys, err := ReadKeys(path, "")
	check(t, err)
	all := strings.Join(keys.Notices, "\n")
	if len(keys.Notices) != 2 || !strings.Contains(all, "chmod 600") || !strings.Contains(all, "keys:1: the Tinker SDK") || strings.Contains(all, "sk-not") {
		t.Errorf("got notices %q", all)
	}
}

func TestEitherHeaderCarriesTheKey(t *testing.T) {
	keys := keysOf(t, "a:"+firstKey)
	for _, c := range []struct {
		header http.Header
		known  bool
	}{
		{http.Header{"X-Api-Key": {firstKey}}, true},
		{http.Header{"Authorization": {"bearer  " + firstKey}}, true},
		{http.Header{"X-Api-Key": {firstKey}, "Authorization": {"Bearer of-a-proxy"}}, true},
		{http.Header{"Authorization": {"Basic " + firstKey}}, false},
		{http.Header{"X-Api-Key": {secondKey}}, false},
		{http.Header{"X-Api-Key": {"a"}}, false},
		{http.Header{}, false},
	} {
		if owner, known := keys.identify(c.header); known != c.known || known && owner != "a" {
			t.Errorf("%v: got %q, %v", c.header, owner, known)
		}
	}
}

package mcp

import (
	"fmt"
	"strings"
	"testing"
)

func lookup(name string) string {
	return map[string]string{"KEY": "a+b/c=d&efgh", "WHOLE": "https://example.com/k/mcp"}[name]
}

func TestAddressesAsUsersWriteThem(t *testing.T) {
	for written, want := range map[string]string{
		"localhost:8931":                     "http://localhost:8931 8931",
		" 127.0.0.1:80/sse ":                 "http://127.0.0.1:80/sse 80",
		"http://[::1]:9/mcp":                 "http://[::1]:9/mcp 9",
		"tools:8000":                         "http://tools:8000 0",
		"example.com/mcp?k=1":                "https://example.com/mcp?k=1 0",
		"example.com:443":                    "https://example.com:443 0",
		"https://example.com/mcp/?k=${KEY}":  "https://example.com/mcp/?k=a%2Bb%2Fc%3Dd%26efgh 0",
		"example.com/${KEY}?k=${KEY}":        "https://example.com/a+b/c=d&efgh?k=a%2Bb%2Fc%3Dd%26efgh 0",
		"${WHOLE}":                           "https://example.com/k/mcp 0",
		"https://example.com/your-tools/mcp": "https://example.com/your-tools/mcp 0",
	} {
		a, err := ParseAddress(written, lookup)
		must(t, err)
		if got := fmt.Sprint(a.url, " ", a.LocalPort()); got != want {
			t.Errorf("%q is read as %s, want %s", written, got, want)
		}
	}
}

func TestBadAddresses(t *testing.T) {
	for written, want := range map[string]string{
		"https://example.com/mcp/?apiKey=YOUR_SEARCH_API_KEY": "has a placeholder",
		"https://example.com/<api key>/mcp":                   "has a placeholder",
		"example.com?apiKey=...":                              "has a placeholder",
		"example.com?a=${ONE}&b=${TWO}":                       "needs ONE and TWO",
		"localhost:65536":                                     "expected a URL",
		"hunter22+=":                                          "expected a URL",
		"ftp://example.com/hunter22":                          "expected a URL",
		"http://example.com:hunter22":                         "expected a URL",
		"":                                                    "expected a URL",
	} {
		_, err := ParseAddress(written, lookup)
		wantError(t, err, want)
		if err != nil && strings.Contains(err.Error(), "hunter22") {
			t.Errorf("the error quotes the URL: %v", err)
		}
	}
}

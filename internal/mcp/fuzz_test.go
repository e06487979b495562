package mcp

import (
	"fmt"
	"net/url"
	"strings"
	"testing"
)

// FuzzAddress only parses: nothing is dialled.
func FuzzAddress(f *testing.F) {
	for _, written := range []string{
		"localhost:8931", " 127.0.0.1:80/sse ", "http://[::1]:9/mcp", "example.test/mcp?k=1", "ftp://example.test",
		"https://me:${KEY}@example.test/${KEY}/mcp/?k=${KEY}#part", "example.test?apiKey=YOUR_API_KEY", "example.test/a%2Fb?${UNSET}",
	} {
		f.Add(written)
	}
	const key = "Qz7+Lw9=Vx4&Jk2"
	f.Fuzz(func(t *testing.T, written string) {
		address, err := ParseAddress(written, func(name string) string { return map[string]string{"KEY": key}[name] })
		if err != nil {
			if strings.Contains(err.Error(), key) && !strings.Contains(written, key) {
				t.Errorf("the error shows the key: %v", err)
			}
			return
		}
		if port := address.LocalPort(); port < 0 || port > 65535 {
			t.Errorf("%q has the port %d", written, port)
		}
		for _, guess := range address.endpoints() {
			parsed, err := url.Parse(guess.url)
			if err != nil || parsed.Host != address.url.Host || parsed.Scheme != address.url.Scheme {
				t.Errorf("%q leads to %q, %v", written, guess.url, err)
			}
			message := address.String() + address.hide(fmt.Sprintf(" Post %q: refused at %[1]s", guess.url))
			if strings.Contains(message, key[:3]) && !strings.Contains(written, key[:3]) {
				t.Errorf("%q shows its key in %q", written, message)
			}
		}
	})
}

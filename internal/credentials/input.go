package credentials

import (
	"errors"
	"fmt"
	"io"
	"net/netip"
	"net/url"
	"strings"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// maxKeyBytes is what servers commonly allow a header.
const maxKeyBytes = 8 << 10

// ReadKey takes the one key that input holds, however it was saved.
func ReadKey(input io.Reader) (string, error) {
	decoded := transform.NewReader(input, unicode.BOMOverride(transform.Nop))
	text, err := io.ReadAll(io.LimitReader(decoded, maxKeyBytes+1))
	key := strings.TrimSpace(string(text))
	switch {
	case err != nil:
		return "", fmt.Errorf("reading the key: %w", err)
	case key == "":
		return "", errors.New("no key was given: type it at the prompt, or pass it on standard input")
	case len(text) > maxKeyBytes:
		return "", fmt.Errorf("the input has more than %d bytes: give the key alone", maxKeyBytes)
	case strings.ContainsFunc(key, func(r rune) bool { return r <= ' ' || r > '~' }):
		return "", errors.New("the key has a space, a line break or a character outside ASCII: give the key alone")
	}
	return key, nil
}

// Address returns the one spelling of a service's URL. Its errors follow the URL's name in a sentence.
func Address(text string) (string, error) {
	text = strings.TrimSpace(text)
	if !strings.Contains(text, "://") && isLoopback("http://"+text) {
		text = "http://" + text
	}
	u, err := url.Parse(text)
	switch {
	case err != nil || u.Scheme != "http" && u.Scheme != "https" || u.Hostname() == "":
		return "", errors.New("must be like https://example.com or localhost:8000")
	case u.User != nil || u.RawQuery != "" || u.Fragment != "":
		return "", errors.New("cannot hold a user, a password or a query: give the key to `lockstep login`")
	}
	usualPort := map[string]string{"http": ":80", "https": ":443"}[u.Scheme]
	return u.Scheme + "://" + strings.TrimSuffix(strings.ToLower(u.Host), usualPort) + strings.TrimRight(u.EscapedPath(), "/"), nil
}

// InTheClear reports whether a key for an address would cross a network without encryption.
func InTheClear(address string) bool {
	return strings.HasPrefix(address, "http://") && !isLoopback(address)
}

func isLoopback(address string) bool {
	u, err := url.Parse(address)
	if err != nil {
		return false
	}
	ip, _ := netip.ParseAddr(u.Hostname()) // a name gives the zero address
	return ip.IsLoopback() || strings.EqualFold(u.Hostname(), "localhost")
}

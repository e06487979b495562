package mcp

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"net/url"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

// shortestKey keeps words like "mcp" and "true" from being blanked in messages.
const shortestKey = 8

var (
	variable    = regexp.MustCompile(`\$\{(\w+)\}`)
	placeholder = regexp.MustCompile(`(?i)^(your[_-][\w-]*(key|token|secret)(_here)?|<[\w -]+>|\.\.\.|([a-z]+[_-])?x{3,})$`)
)

// Address is a server's URL. It prints as the host alone, since any other part may be a key.
type Address struct {
	url  *url.URL
	keys []string // what to blank in messages, longest first
}

// ParseAddress reads an entry of mcp_url, in which ${NAME} stands for what lookup returns.
func ParseAddress(written string, lookup func(name string) string) (Address, error) {
	var keys, unset []string
	expand := func(match string) string {
		name := match[2 : len(match)-1]
		value := lookup(name)
		if value == "" {
			unset = append(unset, name)
		}
		keys = append(keys, value)
		return value
	}
	base, query, hasQuery := strings.Cut(strings.TrimSpace(written), "?")
	text := variable.ReplaceAllStringFunc(base, expand)
	if hasQuery {
		text += "?" + variable.ReplaceAllStringFunc(query, func(match string) string { return url.QueryEscape(expand(match)) })
	}
	if len(unset) > 0 {
		return Address{}, fmt.Errorf("the URL needs %s: set it in .env or in the environment", strings.Join(unset, " and "))
	}
	parsed, err := url.Parse(withScheme(text))
	if err != nil || !hasPlainHost(parsed) || parsed.Scheme != "http" && parsed.Scheme != "https" {
		return Address{}, errors.New("expected a URL like https://example.com/mcp or localhost:8931")
	}
	parts := privateParts(parsed)
	if slices.ContainsFunc(parts, IsPlaceholder) { // not quoted, since whatever stands in a key's place is blanked
		return Address{}, fmt.Errorf("the URL of %s has a placeholder where a key belongs: "+
			"write ${NAME} there, and put NAME=<your key> in .env", parsed.Host)
	}
	return Address{url: parsed, keys: spellings(append(keys, parts...))}, nil
}

// hasPlainHost is stricter than package url, which would take a base64 key for a host. Messages show the host.
func hasPlainHost(u *url.URL) bool {
	_, err := strconv.ParseUint(cmp.Or(u.Port(), "0"), 10, 16)
	return err == nil && u.Hostname() != "" && !strings.ContainsAny(u.Hostname(), `!"$&'()*+,;<=>`)
}

// IsPlaceholder reports whether a value is what examples write in place of a key.
func IsPlaceholder(value string) bool { return placeholder.MatchString(value) }

// withScheme chooses https for a bare public name, so that its key does not travel in the clear.
func withScheme(text string) string {
	if strings.Contains(text, "://") {
		return text
	}
	parsed, err := url.Parse("http://" + text)
	if err != nil {
		return text
	}
	host := parsed.Hostname()
	if parsed.Port() == "443" || strings.Contains(host, ".") && net.ParseIP(host) == nil && parsed.Port() == "" {
		return "https://" + text
	}
	return "http://" + text
}

func privateParts(u *url.URL) []string {
	password, _ := u.User.Password()
	parts := append(strings.Split(u.Path, "/"), u.User.Username(), password)
	for pair := range strings.SplitSeq(u.RawQuery, "&") {
		value := pair[strings.Index(pair, "=")+1:]
		if plain, err := url.QueryUnescape(value); err == nil {
			parts = append(parts, plain)
		}
		parts = append(parts, value)
	}
	return parts
}

func spellings(keys []string) []string {
	var all []string
	for _, key := range keys {
		if len(key) >= shortestKey {
			all = append(all, key, url.QueryEscape(key), url.PathEscape(key))
		}
	}
	slices.SortFunc(all, func(a, b string) int { return cmp.Or(len(b)-len(a), strings.Compare(a, b)) })
	return slices.Compact(all)
}

func (a Address) String() string { return a.url.Host }

// LocalPort returns the port of an address on localhost, and 0 for any other.
func (a Address) LocalPort() int {
	host := a.url.Hostname()
	if ip := net.ParseIP(host); !strings.EqualFold(host, "localhost") && !ip.IsLoopback() && !ip.IsUnspecified() {
		return 0
	}
	port, _ := strconv.Atoi(a.url.Port()) // 0 without one
	return port
}

var quotedURL = regexp.MustCompile(`"https?://[^"]*"`)

// hide blanks the address's keys in a message from the SDK or the server.
func (a Address) hide(message string) string {
	message = quotedURL.ReplaceAllStringFunc(message, func(quoted string) string {
		if strings.Contains(quoted, a.url.Host) {
			return a.url.Host
		}
		return quoted
	})
	for _, key := range a.keys {
		message = strings.ReplaceAll(message, key, "[secret]")
	}
	return message
}

// An endpoint is one guess at where and how the server listens.
type endpoint struct {
	url string
	sse bool // the transport of 2024, rather than streamable HTTP
}

// endpoints lists the guesses, likeliest first. All are on the address's own host.
func (a Address) endpoints() []endpoint {
	at := func(path string, sse bool) endpoint {
		u := *a.url
		u.Path, u.RawPath = path, ""
		return endpoint{u.String(), sse}
	}
	streamable, sse := endpoint{a.url.String(), false}, endpoint{a.url.String(), true}
	base := strings.TrimSuffix(a.url.Path, "/")
	switch {
	case strings.HasSuffix(base, "/sse"):
		return []endpoint{sse, streamable}
	case strings.HasSuffix(base, "/mcp"):
		return []endpoint{streamable, sse, at(strings.TrimSuffix(base, "mcp"), false)}
	}
	return []endpoint{streamable, at(base+"/mcp", false), at(base+"/sse", true), sse}
}

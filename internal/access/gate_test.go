package access

import (
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strconv"
	"strings"
	"testing"
)

const anyPort = "127.0.0.1:0"

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func newGate(t *testing.T, o Options) *Gate {
	t.Helper()
	o.Address = cmp.Or(o.Address, anyPort)
	g, err := New(o)
	check(t, err)
	return g
}

// echo answers with the caller's owner, a bar and the body.
var echo = http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
	body, _ := io.ReadAll(r.Body)
	_, _ = fmt.Fprintf(w, "%s|%s", Owner(r.Context()), body)
})

// request takes headers as names and values in turn. It is for answer: nothing is dialled.
func request(method, path string, body io.Reader, headers ...string) *http.Request {
	r := httptest.NewRequest(method, path, body)
	r.Host = "127.0.0.1:8000"
	for i := 0; i < len(headers); i += 2 {
		r.Header.Add(headers[i], headers[i+1])
	}
	return r
}

// answer checks the status, and the form of a refusal. It returns the body, or the refusal's message.
func answer(t *testing.T, g *Gate, r *http.Request, status int) string {
	t.Helper()
	w := httptest.NewRecorder()
	g.Guard(echo).ServeHTTP(w, r)
	if w.Code != status {
		t.Errorf("%s %s%s %v: got %d %.200s, want %d", r.Method, r.Host, r.URL, r.Header, w.Code, w.Body, status)
	}
	if w.Code == http.StatusOK {
		return w.Body.String()
	}
	var refused struct{ Detail string }
	check(t, json.Unmarshal(w.Body.Bytes(), &refused))
	if refused.Detail == "" || w.Header().Get("Content-Length") != strconv.Itoa(w.Body.Len()) {
		t.Errorf("the refusal is %v %s", w.Header(), w.Body)
	}
	return refused.Detail
}

// New does not listen, so these addresses are only ever text.
func TestOnlyLoopbackStartsWithoutAKey(t *testing.T) {
	for _, address := range []string{"127.0.0.1:8000", "127.9.9.9:0", "[::1]:8000", "localhost:8000", "LocalHost:1", "[::ffff:127.0.0.1]:1"} {
		if notices := newGate(t, Options{Address: address}).Notices(); len(notices) > 0 {
			t.Errorf("%s: %q", address, notices)
		}
	}
	for _, address := range []string{":8000", "0.0.0.0:8000", "[::]:8000", "192.0.2.1:8000", "gpu.test:8000", "localhost.test:1", "127.0.0.1.test:1", "0:1"} {
		for variable, want := range map[string]string{"": "needs a key", firstKey + ",tml-short": "entry 2 has fewer"} {
			if _, err := New(Options{Address: address, Keys: keysOf(t, variable)}); err == nil || !strings.Contains(err.Error(), want) {
				t.Errorf("%s: got %v, want %q", address, err, want)
			}
		}
		if notices := newGate(t, Options{Address: address, Keys: keysOf(t, NewKey())}).Notices(); len(notices) != 1 || !strings.Contains(notices[0], "unencrypted") {
			t.Errorf("%s: got notices %q", address, notices)
		}
	}
}

func TestBadOptionsSayWhatToDo(t *testing.T) {
	keys := keysOf(t, firstKey)
	for _, c := range []struct {
		options Options
		want    string
	}{
		{Options{Address: "8000"}, "like 127.0.0.1:8000"},
		{Options{Address: "127.0.0.1:99999"}, "like 127.0.0.1:8000"},
		{Options{Address: "http://127.0.0.1:80"}, "like 127.0.0.1:8000"},
		{Options{Address: anyPort, Hosts: []string{"gpu.test"}}, "needs a key"},
		{Options{Address: anyPort, Keys: keys, Hosts: []string{"https://gpu.test"}}, "without a scheme"},
		{Options{Address: anyPort, Keys: keys, Hosts: []string{"*"}}, "or a pattern"},
		{Options{Address: anyPort, CertFile: "cert.pem"}, "both --tls-cert and --tls-key"},
		{Options{Address: anyPort, CertFile: "absent.pem", KeyFile: "absent.pem"}, "absent.pem must be a certificate"},
	} {
		if _, err := New(c.options); err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("got %v, want %q", err, c.want)
		}
	}
}

func TestAForeignHostIsRefused(t *testing.T) {
	keys := keysOf(t, firstKey)
	gates := []*Gate{
		newGate(t, Options{}),
		newGate(t, Options{Keys: keys, Hosts: []string{"GPU.test"}}),
		newGate(t, Options{Keys: keys, Address: ":8000"}),
	}
	const yes, no = http.StatusOK, http.StatusForbidden
	for host, statuses := range map[string][3]int{
		"localhost": {yes, yes, yes}, "LOCALHOST.:1": {yes, yes, yes}, "[::1]:9": {yes, yes, yes}, "[::1]": {yes, yes, yes},
		"gpu.test:443": {no, yes, no}, "192.0.2.1:8000": {no, no, yes}, "0.0.0.0:8000": {no, no, yes},
		"other.test": {no, no, no}, "localhost.other.test": {no, no, no}, "127.0.0.1.other.test": {no, no, no},
		"a.gpu.test": {no, no, no}, "": {no, no, no},
	} {
		for i, g := range gates {
			r := request("GET", "/", nil, "X-API-Key", firstKey, "X-Forwarded-Host", "localhost")
			r.Host = host
			answer(t, g, r, statuses[i])
		}
	}
}

func TestAnotherOriginIsRefused(t *testing.T) {
	g := newGate(t, Options{})
	for _, origin := range []string{"https://other.test", "http://127.0.0.1:8001", "http://localhost:8000", "null", "", "http://127.0.0.1:8000@other.test"} {
		for _, method := range []string{"GET", "POST", "OPTIONS"} {
			answer(t, g, request(method, "/", nil, "Origin", origin), http.StatusForbidden)
		}
	}
	answer(t, g, request("POST", "/", nil, "Origin", "http://127.0.0.1:8000", "Sec-Fetch-Site", "same-origin"), http.StatusOK)
	for _, site := range []string{"cross-site", "same-site"} {
		answer(t, g, request("GET", "/", nil, "Sec-Fetch-Site", site, "Sec-Fetch-Dest", "script"), http.StatusForbidden)
		answer(t, g, request("POST", "/", nil, "Sec-Fetch-Site", site, "Sec-Fetch-Dest", "document"), http.StatusForbidden)
		answer(t, g, request("GET", "/", nil, "Sec-Fetch-Site", site, "Sec-Fetch-Dest", "document"), http.StatusOK)
	}
}

func TestWithoutKeysAllCallersAreOneOwner(t *testing.T) {
	g := newGate(t, Options{})
	for _, key := range []string{"", firstKey, "anything"} {
		if got := answer(t, g, request("GET", "/", nil, "X-API-Key", key), http.StatusOK); got != "|" {
			t.Errorf("got %q", got)
		}
	}
}

func TestOnlyPublicPathsNeedNoKey(t *testing.T) {
	public := func(path string) bool { return strings.HasPrefix(path, "/open/") }
	g := newGate(t, Options{Keys: keysOf(t, "a:"+firstKey), Public: public})
	if got := answer(t, g, request("POST", "/closed", nil, "X-API-Key", firstKey), http.StatusOK); got != "a|" {
		t.Errorf("got %q", got)
	}
	// What was saved before there were keys belongs to "", which a stranger must not become.
	if got := answer(t, g, request("GET", "/open/file", nil), http.StatusOK); got != anonymous+"|" {
		t.Errorf("got %q", got)
	}
	for _, r := range []*http.Request{
		request("GET", "/closed", nil, "X-API-Key", secondKey),
		request("DELETE", "/open/file", nil),
		request("GET", "/open/file", strings.NewReader("body")),
		request("GET", "/open/../closed", nil),
		request("GET", "/open/%2e%2e/closed", nil),
	} {
		if message := answer(t, g, r, http.StatusUnauthorized); strings.Contains(message, "tml-") {
			t.Errorf("the message quotes a key: %s", message)
		}
	}
}

package access

import (
	"bufio"
	"crypto/ed25519"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"
)

// short is the patience of tests that wait for it to run out.
const short = 200 * time.Millisecond

func serve(t *testing.T, g *Gate, handler http.Handler) net.Addr {
	listener, err := g.Listen()
	check(t, err)
	server := g.Server(g.Guard(handler))
	server.ErrorLog = log.New(io.Discard, "", 0)
	go func() { _ = server.Serve(listener) }()
	t.Cleanup(func() { check(t, server.Close()) })
	return listener.Addr()
}

// send opens a connection, and writes to it.
func send(t *testing.T, address net.Addr, text string) net.Conn {
	conn, err := net.Dial("tcp", address.String())
	check(t, err)
	t.Cleanup(func() { _ = conn.Close() })
	check(t, conn.SetDeadline(time.Now().Add(time.Minute)))
	_, err = io.WriteString(conn, text)
	check(t, err)
	return conn
}

const getRoot = "GET / HTTP/1.1\r\nHost: localhost\r\n\r\n"

func postOf(length int) string {
	return fmt.Sprintf("POST / HTTP/1.1\r\nHost: localhost\r\nContent-Length: %d\r\n\r\n", length)
}

func expect(t *testing.T, conn net.Conn, status int) *http.Response {
	t.Helper()
	response, err := http.ReadResponse(bufio.NewReader(conn), nil)
	check(t, err)
	if body, err := io.ReadAll(response.Body); response.StatusCode != status {
		t.Fatalf("got %s %s %v, want %d", response.Status, body, err, status)
	}
	return response
}

func TestAStalledSenderIsDropped(t *testing.T) {
	address := serve(t, newGate(t, Options{Limits: Limits{Patience: short}}), echo)
	for _, opening := range []string{"", "GET / HTTP/1.1\r\nHost: loc", postOf(10) + "12345"} {
		reply, err := io.ReadAll(send(t, address, opening))
		if errors.Is(err, os.ErrDeadlineExceeded) || strings.Contains(string(reply), "200 OK") {
			t.Errorf("after %q: got %q, %v", opening, reply, err)
		}
	}
}

func TestAStalledReceiverIsDropped(t *testing.T) {
	failed := make(chan error, 1)
	flood := http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		var err error
		for piece := make([]byte, 1<<20); err == nil; {
			_, err = w.Write(piece)
		}
		failed <- err
	})
	send(t, serve(t, newGate(t, Options{Limits: Limits{Patience: 5 * short}}), flood), getRoot)
	if err := <-failed; !errors.Is(err, os.ErrDeadlineExceeded) {
		t.Errorf("the writer got %v", err)
	}
}

func TestAHandlerMayOutlastThePatience(t *testing.T) {
	poll := http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		select {
		case <-r.Context().Done():
			w.WriteHeader(http.StatusInternalServerError)
		case <-time.After(6 * short):
		}
	})
	expect(t, send(t, serve(t, newGate(t, Options{Limits: Limits{Patience: 5 * short}}), poll), postOf(2)+"{}"), http.StatusOK)
}

func TestARefusalReachesAClientWhetherOrNotItFinishesSending(t *testing.T) {
	address := serve(t, newGate(t, Options{Limits: Limits{Body: 1 << 10}}), echo)
	expect(t, send(t, address, postOf(1<<30)), http.StatusRequestEntityTooLarge)
	const beyondBuffers = 16 << 20
	expect(t, send(t, address, postOf(beyondBuffers)+strings.Repeat("x", beyondBuffers)), http.StatusRequestEntityTooLarge)
	expect(t, send(t, address, "GET / HTTP/1.1\r\nX: "+strings.Repeat("x", 40<<10)+"\r\n\r\n"), http.StatusRequestHeaderFieldsTooLarge)
}

func TestConnectionsPastTheLimitWaitTheirTurn(t *testing.T) {
	g := newGate(t, Options{Limits: Limits{Connections: 1}})
	address := serve(t, g, http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		if g.Stats().Connections != 1 {
			w.WriteHeader(http.StatusInternalServerError)
		}
	}))
	first, second := send(t, address, ""), send(t, address, getRoot)
	check(t, second.SetReadDeadline(time.Now().Add(short)))
	if _, err := second.Read(make([]byte, 1)); !errors.Is(err, os.ErrDeadlineExceeded) {
		t.Fatalf("the second connection did not wait: %v", err)
	}
	check(t, second.SetReadDeadline(time.Now().Add(time.Minute)))
	_, err := io.WriteString(first, getRoot)
	check(t, err)
	if !expect(t, first, http.StatusOK).Close {
		t.Fatal("a full server kept an idle connection")
	}
	expect(t, second, http.StatusOK)
}

// selfSigned writes a certificate for loopback and gpu.test.
func selfSigned(t *testing.T) (o Options, roots *x509.CertPool) {
	public, private, err := ed25519.GenerateKey(nil)
	check(t, err)
	template := &x509.Certificate{NotAfter: time.Now().Add(time.Hour), IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1)}, DNSNames: []string{"gpu.test"}}
	certificate, err := x509.CreateCertificate(rand.Reader, template, template, public, private)
	check(t, err)
	key, err := x509.MarshalPKCS8PrivateKey(private)
	check(t, err)
	o.CertFile, o.KeyFile = filepath.Join(t.TempDir(), "cert.pem"), filepath.Join(t.TempDir(), "key.pem")
	text := pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: certificate})
	check(t, os.WriteFile(o.CertFile, text, 0o600))
	check(t, os.WriteFile(o.KeyFile, pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: key}), 0o600))
	roots = x509.NewCertPool()
	roots.AppendCertsFromPEM(text)
	return o, roots
}

func TestTLS(t *testing.T) {
	o, roots := selfSigned(t)
	g := newGate(t, o)
	client := http.Client{Transport: &http.Transport{TLSClientConfig: &tls.Config{RootCAs: roots}, ForceAttemptHTTP2: true}}
	response, err := client.Post(g.URL(serve(t, g, echo)), "text/plain", strings.NewReader("hello"))
	check(t, err)
	defer func() { _ = response.Body.Close() }()
	if body, err := io.ReadAll(response.Body); err != nil || string(body) != "|hello" || response.TLS == nil || response.ProtoMajor != 1 {
		t.Errorf("got %q, %v over %s", body, err, response.Proto)
	}
}

func TestAnExposedServerAnswersToItsCertificatesNames(t *testing.T) {
	o, _ := selfSigned(t)
	o.Address, o.Keys = ":8000", keysOf(t, firstKey)
	g := newGate(t, o)
	for host, status := range map[string]int{"gpu.test:8000": http.StatusOK, "other.test:8000": http.StatusForbidden} {
		r := request("GET", "/", nil, "X-API-Key", firstKey)
		r.Host = host
		answer(t, g, r, status)
	}
	if notices := g.Notices(); len(notices) > 0 {
		t.Error(notices)
	}
}

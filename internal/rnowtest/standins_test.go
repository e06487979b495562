//go:build rnow

package rnowtest

import (
	"bytes"
	"context"
	"crypto/ed25519"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"
)

const wikipediaHost = "en.wikipedia.org"

// intercept sends the commands' requests through a proxy on loopback, apart from those to loopback and
// to the package index. It joins the hosts given to their stand-ins. Any other host fails the test.
func (w *workspace) intercept(standIns map[string]*httptest.Server) {
	proxy := httptest.NewServer(http.HandlerFunc(func(response http.ResponseWriter, r *http.Request) {
		server := standIns[r.URL.Hostname()]
		if server == nil || r.Method != http.MethodConnect {
			w.t.Errorf("unexpected request to %s", r.Host)
			response.WriteHeader(http.StatusForbidden)
			return
		}
		if err := tunnel(response, server.Listener.Addr().String()); err != nil {
			w.t.Error(err)
		}
	}))
	w.t.Cleanup(proxy.Close)
	direct := "127.0.0.1,localhost,pypi.org,files.pythonhosted.org"
	for _, variable := range []string{"PIP_INDEX_URL", "UV_INDEX_URL", "UV_DEFAULT_INDEX"} {
		if index, err := url.Parse(os.Getenv(variable)); err == nil && index.Host != "" {
			direct += "," + index.Hostname()
		}
	}
	for name, value := range map[string]string{"http_proxy": proxy.URL, "https_proxy": proxy.URL, "all_proxy": "", "no_proxy": direct} {
		w.env = append(w.env, name+"="+value, strings.ToUpper(name)+"="+value)
	}
}

func tunnel(response http.ResponseWriter, address string) error {
	server, err := net.Dial("tcp", address)
	if err != nil {
		return err
	}
	defer func() { _ = server.Close() }()
	client, _, err := http.NewResponseController(response).Hijack()
	if err != nil {
		return err
	}
	defer func() { _ = client.Close() }()
	// Either side may hang up first, so the copies' errors mean nothing.
	go func() { _, _ = io.Copy(client, io.MultiReader(strings.NewReader("HTTP/1.1 200 OK\r\n\r\n"), server)) }()
	_, _ = io.Copy(server, client)
	return nil
}

// standInForWikipedia answers every search with one page about the query.
func (w *workspace) standInForWikipedia() {
	server := httptest.NewUnstartedServer(http.HandlerFunc(func(response http.ResponseWriter, r *http.Request) {
		snippet := "All about <b>" + r.FormValue("srsearch") + "</b>"
		_, _ = fmt.Fprintf(response, `{"query": {"search": [{"title": "A page", "snippet": %q}]}}`, snippet)
	}))
	server.TLS = &tls.Config{Certificates: []tls.Certificate{w.trustedCertificate(wikipediaHost)}}
	server.StartTLS()
	w.t.Cleanup(server.Close)
	w.intercept(map[string]*httptest.Server{wikipediaHost: server})
}

// trustedCertificate makes a certificate for a host, and has Python's requests trust it.
func (w *workspace) trustedCertificate(host string) tls.Certificate {
	public, private, err := ed25519.GenerateKey(rand.Reader)
	must(w.t, err)
	template := &x509.Certificate{
		Subject: pkix.Name{CommonName: host}, DNSNames: []string{host},
		NotBefore: time.Now().Add(-time.Hour), NotAfter: time.Now().Add(24 * time.Hour),
	}
	der, err := x509.CreateCertificate(rand.Reader, template, template, public, private)
	must(w.t, err)
	bundle := filepath.Join(w.t.TempDir(), "trusted.pem")
	must(w.t, os.WriteFile(bundle, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der}), 0o666))
	w.env = append(w.env, "REQUESTS_CA_BUNDLE="+bundle)
	return tls.Certificate{Certificate: [][]byte{der}, PrivateKey: private}
}

// standInForMCP returns the address of an MCP server with one search tool. It asks for a key as Tavily does.
func standInForMCP(t *testing.T, tool string) string {
	type search struct {
		Query string `json:"query"`
	}
	tools := mcp.NewServer(&mcp.Implementation{Name: "search", Version: "1"}, nil)
	mcp.AddTool(tools, &mcp.Tool{Name: tool, Description: "Search the web."},
		func(_ context.Context, _ *mcp.CallToolRequest, in search) (*mcp.CallToolResult, any, error) {
			return &mcp.CallToolResult{Content: []mcp.Content{&mcp.TextContent{Text: "All about " + in.Query}}}, nil, nil
		})
	handler := mcp.NewStreamableHTTPHandler(func(*http.Request) *mcp.Server { return tools }, nil)
	server := httptest.NewServer(http.HandlerFunc(func(response http.ResponseWriter, r *http.Request) {
		if r.URL.Query().Get("tavilyApiKey") != "stand-in-key" {
			response.WriteHeader(http.StatusUnauthorized)
			return
		}
		handler.ServeHTTP(response, r)
	}))
	t.Cleanup(server.Close)
	return server.URL + "/mcp/?tavilyApiKey=stand-in-key"
}

// standInForS3 serves a bucket with one SQLite database, which the SQL given fills.
func (w *workspace) standInForS3(key, sql string) {
	path := filepath.Join(w.t.TempDir(), "database")
	const create = "import sqlite3, sys; sqlite3.connect(sys.argv[1]).executescript(sys.argv[2])"
	must(w.t, exec.CommandContext(w.t.Context(), required(w.t, "LOCKSTEP_RNOW_PYTHON"), "-c", create, path, sql).Run())
	database, err := os.ReadFile(path)
	must(w.t, err)
	server := httptest.NewServer(http.HandlerFunc(func(response http.ResponseWriter, r *http.Request) {
		if r.URL.Path != "/bucket/"+key {
			http.NotFound(response, r)
			return
		}
		response.Header().Set("Etag", `"1"`)
		http.ServeContent(response, r, "", time.Now(), bytes.NewReader(database))
	}))
	w.t.Cleanup(server.Close)
	w.env = append(w.env, "AWS_ENDPOINT_URL="+server.URL, "AWS_ENDPOINT_URL_S3="+server.URL, "AWS_DEFAULT_REGION=us-east-1",
		"AWS_ACCESS_KEY_ID=stand-in", "AWS_SECRET_ACCESS_KEY=stand-in-secret", "AWS_EC2_METADATA_DISABLED=true",
		"AWS_CONFIG_FILE="+os.DevNull, "AWS_SHARED_CREDENTIALS_FILE="+os.DevNull)
	must(w.t, os.WriteFile(filepath.Join(w.dir, ".env"), []byte("S3_BUCKET=bucket\n"), 0o666))
}

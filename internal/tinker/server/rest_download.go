package server

import (
	"cmp"
	"crypto/hmac"
	"crypto/sha256"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"strings"
	"time"

	"lockstep/internal/tinker/store"
)

const (
	linkPrefix   = "/archives/"
	linkLifetime = time.Hour
	archiveName  = "adapter.tar"
)

// downloadLink is what a signed link grants, in place of a key: one file of one version of a checkpoint.
type downloadLink struct {
	Path    store.Path `json:"path"`
	Folder  string     `json:"folder"`
	File    string     `json:"file"` // "" for the archive
	Expires time.Time  `json:"expires"`
}

func linkExpiry() time.Time { return time.Now().UTC().Add(linkLifetime).Truncate(time.Second) }

func (a *restAPI) redirectToArchive(w http.ResponseWriter, r *http.Request) {
	handler(func(r request) (any, error) {
		c, err := a.store.Checkpoint(r.owner, restPath(r))
		if err != nil {
			return nil, err
		}
		link := downloadLink{Path: c.Path, Folder: c.Folder, Expires: linkExpiry()}
		url, err := a.urlOf(r, link)
		if err != nil {
			return nil, err
		}
		w.Header().Set("Location", url)
		w.Header().Set("Expires", link.Expires.Format(http.TimeFormat))
		w.Header().Set("Cache-Control", "no-store")
		return jsonReply(http.StatusFound, map[string]any{"url": url, "expires": link.Expires})
	}).ServeHTTP(w, r)
}

func (a *restAPI) fileLinks(r request) (any, error) {
	c, err := a.store.Checkpoint(r.owner, restPath(r))
	if err != nil {
		return nil, err
	}
	urls, expires := map[string]string{}, linkExpiry()
	for _, file := range c.Files() {
		if urls[file], err = a.urlOf(r, downloadLink{Path: c.Path, Folder: c.Folder, File: file, Expires: expires}); err != nil {
			return nil, err
		}
	}
	return map[string]any{"urls": urls, "expires": expires}, nil
}

// urlOf signs a link, on the host that the client reached.
func (a *restAPI) urlOf(r request, link downloadLink) (string, error) {
	text, err := json.Marshal(link)
	claim := base64.RawURLEncoding.EncodeToString(text)
	scheme := "http"
	if r.TLS != nil || r.Header.Get("X-Forwarded-Proto") == "https" {
		scheme = "https"
	}
	return fmt.Sprintf("%s://%s%s%s.%s/%s", scheme, r.Host, linkPrefix, claim, a.signature(claim), cmp.Or(link.File, archiveName)), err
}

func (a *restAPI) signature(claim string) string {
	mac := hmac.New(sha256.New, a.linkKey)
	mac.Write([]byte(claim))
	return base64.RawURLEncoding.EncodeToString(mac.Sum(nil))
}

func (a *restAPI) readLink(token string) (link downloadLink, valid bool) {
	claim, signature, _ := strings.Cut(token, ".")
	if !hmac.Equal([]byte(signature), []byte(a.signature(claim))) {
		return link, false
	}
	text, err := base64.RawURLEncoding.DecodeString(claim)
	valid = err == nil && json.Unmarshal(text, &link) == nil
	return link, valid && time.Now().Before(link.Expires)
}

func (a *restAPI) download(w http.ResponseWriter, r *http.Request) {
	w.Header().Set("Content-Type", "application/octet-stream")
	w.Header().Set("Cache-Control", "no-store")
	body := &startedWriter{Writer: w}
	err := refuse(http.StatusForbidden, "this link has expired, or is not from this start of the server: ask for a new one")
	if link, valid := a.readLink(r.PathValue("token")); valid {
		err = a.store.Export(body, link.Path, link.Folder, link.File)
	}
	if err == nil {
		return
	}
	if body.started {
		panic(http.ErrAbortHandler) // or else the client would take half a file for the whole
	}
	handler(func(request) (any, error) { return nil, err }).ServeHTTP(w, r)
}

type startedWriter struct {
	io.Writer
	started bool
}

func (w *startedWriter) Write(p []byte) (int, error) {
	w.started = true
	return w.Writer.Write(p)
}

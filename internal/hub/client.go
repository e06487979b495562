package hub

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"regexp"
	"strconv"
	"strings"
	"time"
)

const (
	maxAttempts  = 4 // in a row that bring nothing new
	maxRedirects = 10
	// impatientTimeout is how long a start may be held up by a dead network when there is a cached copy.
	impatientTimeout = 3 * time.Second
)

// idPattern matches the commits and etags that are safe as file names.
var idPattern = regexp.MustCompile(`^\w[\w.-]{0,127}$`)

// client asks the hub about one repository's files.
type client struct {
	settings
	model string // owner/name, or datasets/owner/name
	http  *http.Client
	// impatient makes describe try only once, and briefly.
	impatient bool
}

// remoteFile is a file of one revision, as the hub describes it.
type remoteFile struct {
	name, commit string
	etag         string // the SHA-256 of a large file, or Git's SHA-1 of a small one
	size         int64  // -1 if unknown
}

func newClient(s settings, model string) *client {
	c := &client{settings: s, model: model}
	c.http = &http.Client{
		Transport:     &http.Transport{Proxy: http.ProxyFromEnvironment},
		CheckRedirect: c.redirect,
	}
	return c
}

func (c *client) redirect(next *http.Request, earlier []*http.Request) error {
	// The hub's own answer describes a large file; the storage that it points to has other etags.
	described := next.Method == http.MethodHead && next.Response.Header.Get("X-Linked-Size") != ""
	if described || len(earlier) >= maxRedirects {
		return http.ErrUseLastResponse
	}
	// net/http would pass the token on to subdomains and other ports.
	if next.URL.Scheme != c.endpoint.Scheme || next.URL.Host != c.endpoint.Host {
		next.Header.Del("Authorization")
	}
	return nil
}

// request asks for a file from the given offset on.
func (c *client) request(ctx context.Context, method, revision, name string, offset int64) (*http.Response, error) {
	address := *c.endpoint
	address.Path = strings.Join([]string{strings.TrimRight(address.Path, "/"), c.model, "resolve", revision, name}, "/")
	request, err := http.NewRequestWithContext(ctx, method, address.String(), nil)
	if err != nil {
		return nil, err
	}
	request.Header.Set("User-Agent", "lockstep")
	request.Header.Set("Accept-Encoding", "identity") // sizes and ranges must be those of the file
	if c.token != "" {
		request.Header.Set("Authorization", "Bearer "+c.token)
	}
	if offset > 0 {
		request.Header.Set("Range", fmt.Sprintf("bytes=%d-", offset))
	}
	response, err := c.http.Do(request)
	if failure, ok := errors.AsType[*url.Error](err); ok {
		// Its text would show the address, which after a redirect holds a signature.
		return nil, &networkError{failure.Err}
	}
	return response, err
}

// describe asks for the commit, etag and size of a file.
func (c *client) describe(ctx context.Context, revision, name string) (remoteFile, error) {
	for attempt := 1; ; attempt++ {
		file, err := c.describeOnce(ctx, revision, name)
		if err == nil || c.impatient || !c.waitToRetry(ctx, attempt, err) {
			return file, err
		}
	}
}

func (c *client) describeOnce(ctx context.Context, revision, name string) (remoteFile, error) {
	timeout := c.describeTimeout
	if c.impatient {
		timeout = min(timeout, impatientTimeout)
	}
	ctx, cancel := context.WithTimeoutCause(ctx, timeout, fmt.Errorf("no answer within %v", timeout))
	defer cancel()
	response, err := c.request(ctx, http.MethodHead, revision, name, 0)
	if err != nil {
		return remoteFile{}, err
	}
	_ = response.Body.Close()
	size, sizeErr := strconv.ParseInt(firstHeader(response, "X-Linked-Size"), 10, 64)
	if response.StatusCode >= 400 || response.StatusCode >= 300 && sizeErr != nil {
		return remoteFile{}, newStatusError(response)
	}
	if sizeErr != nil {
		size = response.ContentLength
	}
	etag := cmp.Or(firstHeader(response, "X-Linked-Etag"), response.Header.Get("Etag"))
	file := remoteFile{
		name:   name,
		commit: cmp.Or(firstHeader(response, "X-Repo-Commit"), revision),
		etag:   strings.Trim(strings.TrimPrefix(etag, "W/"), `"`),
		size:   size,
	}
	if file.commit == "main" || !idPattern.MatchString(file.commit) || !idPattern.MatchString(file.etag) {
		return remoteFile{}, fmt.Errorf("%s does not answer like a Hugging Face hub (no valid X-Repo-Commit and ETag): "+
			"check HF_ENDPOINT and any proxy", c.endpoint.Host)
	}
	return file, nil
}

// firstHeader returns a header from the earliest response that has it in a chain of redirects.
func firstHeader(last *http.Response, key string) string {
	value := ""
	for response := last; response != nil; response = response.Request.Response {
		value = cmp.Or(response.Header.Get(key), value)
	}
	return value
}

// waitToRetry reports whether another attempt is worth making after err, and if so waits for it.
func (c *client) waitToRetry(ctx context.Context, attempt int, err error) bool {
	if attempt >= maxAttempts {
		return false
	}
	delay := c.firstBackoff << (attempt - 1)
	if refusal, ok := errors.AsType[*statusError](err); ok && refusal.temporary() {
		return sleep(ctx, max(delay, min(refusal.retryAfter, time.Minute))) == nil
	}
	_, broken := errors.AsType[*networkError](err)
	return broken && sleep(ctx, delay) == nil
}

func sleep(ctx context.Context, delay time.Duration) error {
	select {
	case <-time.After(delay):
		return ctx.Err()
	case <-ctx.Done():
		return ctx.Err()
	}
}

package access

import (
	"bytes"
	"context"
	"errors"
	"io"
	"net/http"
	"os"
	"strings"
	"time"

	"github.com/klauspost/compress/gzip"
	"github.com/klauspost/compress/zstd"
)

// allowance is one request's share of the bytes in flight.
type allowance struct {
	gate  *Gate
	bytes int64
}

func (a *allowance) take(bytes int) bool {
	a.bytes += int64(bytes)
	return a.gate.inFlight.Add(int64(bytes)) <= int64(a.gate.limits.InFlight)
}

func (a *allowance) release() {
	a.gate.inFlight.Add(-a.bytes)
	a.bytes = 0
}

// loadBody replaces r's body with all of it, decompressed, in memory.
func (g *Gate) loadBody(w http.ResponseWriter, r *http.Request, held *allowance) *refusal {
	if r.ContentLength == 0 {
		return nil
	}
	encoding := strings.ToLower(strings.Join(r.Header.Values("Content-Encoding"), ", "))
	compressed := encoding == "zstd" || encoding == "gzip"
	if !compressed && encoding != "" && encoding != "identity" {
		return refusef(http.StatusUnsupportedMediaType, "the Content-Encoding %.40q is not supported: use zstd, gzip or none", encoding)
	}
	body, err := g.receive(w, r, held)
	if err == nil && compressed {
		body, err = g.decompress(r.Context(), body, encoding, held)
	}
	if err != nil {
		return g.explain(err)
	}
	r.Header.Del("Content-Encoding")
	r.Header.Del("Content-Length")
	r.Body, r.ContentLength, r.TransferEncoding = io.NopCloser(bytes.NewReader(body)), int64(len(body)), nil
	return nil
}

func (g *Gate) explain(err error) *refusal {
	if refused, ok := errors.AsType[*refusal](err); ok {
		return refused
	}
	switch {
	case errors.Is(err, zstd.ErrWindowSizeExceeded), errors.Is(err, zstd.ErrDecoderSizeExceeded):
		return g.tooLarge()
	case errors.Is(err, os.ErrDeadlineExceeded):
		return refusef(http.StatusRequestTimeout, "the body arrived too slowly: after %v, it must average %d KiB a second", g.limits.Patience, minBodyRate>>10)
	}
	return refusef(http.StatusBadRequest, "the body cannot be read: %v", err)
}

func (g *Gate) tooLarge() *refusal {
	return refusef(http.StatusRequestEntityTooLarge,
		"the body is over the limit of %s, which holds before and after decompression: send less at a time", exactSize(g.limits.Body))
}

func (g *Gate) receive(w http.ResponseWriter, r *http.Request, held *allowance) ([]byte, error) {
	most := g.limits.Body
	if r.ContentLength > int64(most) {
		return nil, g.tooLarge()
	}
	if r.ContentLength > 0 {
		most = int(r.ContentLength)
	}
	control := http.NewResponseController(w)
	body, err := g.readAll(&pacedReader{r.Body, control, time.Now().Add(g.limits.Patience)}, most, held)
	if err == nil {
		_ = control.SetReadDeadline(time.Time{}) // it would cancel the request's context
	}
	return body, err
}

// pacedReader moves its connection's deadline on with every byte that arrives.
type pacedReader struct {
	body     io.Reader
	control  *http.ResponseController
	deadline time.Time
}

func (p *pacedReader) Read(buffer []byte) (int, error) {
	_ = p.control.SetReadDeadline(p.deadline) // a writer without a connection has no slow client
	n, err := p.body.Read(buffer)
	p.deadline = p.deadline.Add(time.Duration(n) * time.Second / minBodyRate)
	return n, err
}

// readAll takes memory only as data arrives, so that merely announcing a large body holds none.
func (g *Gate) readAll(from io.Reader, most int, held *allowance) ([]byte, error) {
	body := make([]byte, 0, min(most+1, freeBodyBytes))
	for {
		n, err := from.Read(body[len(body):cap(body)])
		body = body[:len(body)+n]
		switch {
		case len(body) > most:
			return nil, g.tooLarge()
		case errors.Is(err, io.EOF):
			return body, nil
		case err != nil:
			return nil, err
		case len(body) < cap(body):
			continue
		}
		size := min(2*len(body), most+1)
		if !held.take(size - len(body)) {
			return nil, refusef(http.StatusTooManyRequests, "the server holds its limit of %s of requests: try again", exactSize(g.limits.InFlight))
		}
		body = append(make([]byte, 0, size), body...)
	}
}

func (g *Gate) decompress(ctx context.Context, body []byte, encoding string, held *allowance) ([]byte, error) {
	select {
	case g.decoders <- struct{}{}:
		defer func() { <-g.decoders }()
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	if encoding == "gzip" {
		reader, err := gzip.NewReader(bytes.NewReader(body))
		if err != nil {
			return nil, err
		}
		return g.readAll(reader, g.limits.Body, held)
	}
	const usualWindow = 8 << 20 // which a streaming compressor declares however little it sends
	reader, err := zstd.NewReader(bytes.NewReader(body), zstd.WithDecoderConcurrency(1), zstd.WithDecoderLowmem(true),
		zstd.WithDecoderMaxWindow(uint64(max(g.limits.Body, usualWindow))))
	if err != nil {
		return nil, err
	}
	defer reader.Close()
	return g.readAll(reader, g.limits.Body, held)
}

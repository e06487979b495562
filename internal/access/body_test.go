package access

import (
	"bytes"
	"compress/gzip"
	"errors"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/klauspost/compress/zstd"
)

func encode(t *testing.T, encoding, text string) []byte {
	var encoded bytes.Buffer
	var writer io.WriteCloser
	switch encoding {
	case "gzip":
		writer = gzip.NewWriter(&encoded)
	case "zstd":
		compressor, err := zstd.NewWriter(&encoded, zstd.WithEncoderConcurrency(1), zstd.WithEncoderLevel(zstd.SpeedFastest), zstd.WithZeroFrames(true))
		check(t, err)
		writer = compressor
	default:
		return []byte(text)
	}
	_, err := io.WriteString(writer, text)
	check(t, errors.Join(err, writer.Close()))
	return encoded.Bytes()
}

func post(encoding string, body []byte) *http.Request {
	return request("POST", "/", bytes.NewReader(body), "Content-Encoding", encoding)
}

func TestABodyPassesUpToTheLimitInAnyEncoding(t *testing.T) {
	const limit = 20000
	g := newGate(t, Options{Limits: Limits{Body: limit}})
	for _, encoding := range []string{"", "identity", "gzip", "zstd"} {
		for _, size := range []int{0, 1, freeBodyBytes - 1, freeBodyBytes, freeBodyBytes + 1, limit, limit + 1, 20 * limit} {
			text := strings.Repeat("0123456", size)[:size]
			body := encode(t, encoding, text)
			chunked := post(encoding, body)
			chunked.ContentLength = -1
			for _, r := range []*http.Request{post(encoding, body), chunked} {
				if size > limit {
					answer(t, g, r, http.StatusRequestEntityTooLarge)
				} else if got := answer(t, g, r, http.StatusOK); got != "|"+text {
					t.Errorf("%d bytes in %q arrived as %d", size, encoding, len(got)-1)
				}
			}
		}
	}
	if held := g.Stats().BodyBytes; held != 0 {
		t.Errorf("%d bytes are still in flight", held)
	}
}

func TestABrokenBodyIsRefused(t *testing.T) {
	g := newGate(t, Options{})
	for _, encoding := range []string{"gzip", "zstd"} {
		whole := encode(t, encoding, "some text")
		answer(t, g, post(encoding, whole[:len(whole)-2]), http.StatusBadRequest)
		answer(t, g, post(encoding, []byte("some plain text")), http.StatusBadRequest)
	}
	for _, encoding := range []string{"br", "gzip, gzip"} {
		answer(t, g, post(encoding, []byte("x")), http.StatusUnsupportedMediaType)
	}
	// An empty frame that asks for a window of 256 MiB (RFC 8878, section 3.1.1.1.2).
	answer(t, g, post("zstd", []byte{0x28, 0xb5, 0x2f, 0xfd, 0, 18 << 3, 1, 0, 0}), http.StatusRequestEntityTooLarge)
}

func TestBytesInFlightAreLimitedButSmallRequestsPass(t *testing.T) {
	const size = 100_000
	g := newGate(t, Options{Limits: Limits{Body: size, InFlight: size}})
	large := strings.Repeat("x", size)
	handled := false
	g.Guard(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {
		handled = true
		answer(t, g, post("", []byte(large)), http.StatusTooManyRequests)
		answer(t, g, post("zstd", encode(t, "zstd", large)), http.StatusTooManyRequests)
		answer(t, g, post("", []byte(large[:freeBodyBytes-1])), http.StatusOK)
	})).ServeHTTP(httptest.NewRecorder(), post("", []byte(large)))
	if !handled {
		t.Fatal("the first body was refused")
	}
	answer(t, g, post("", []byte(large)), http.StatusOK)
}

package mcp

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"strconv"
	"strings"
	"testing"

	sdk "github.com/modelcontextprotocol/go-sdk/mcp"
)

func TestALongResultCostsOneCall(t *testing.T) {
	server := newServer(func(_ context.Context, size string) (string, error) {
		count, err := strconv.Atoi(size)
		return strings.Repeat("a", count), err
	})
	for _, asJSON := range []bool{false, true} {
		handler := sdk.NewStreamableHTTPHandler(func(*http.Request) *sdk.Server { return server }, &sdk.StreamableHTTPOptions{JSONResponse: asJSON})
		c := newClient(t, serve(t, handler).URL+"/mcp")
		wantResult(t, c, "echo", `{"text": "2"}`, "aa")
		session := c.current.Load()
		for size, want := range map[int]string{maxResultBytes + 1: "the limit is 4 MiB", maxReplyBytes: "limit of 16 MiB"} {
			_, err := c.Call(t.Context(), "echo", json.RawMessage(fmt.Sprintf(`{"text": "%d"}`, size)))
			wantError(t, err, want)
			if errors.Is(err, ErrUnavailable) {
				t.Errorf("the server is blamed: %v", err)
			}
		}
		wantResult(t, c, "echo", `{"text": "3"}`, "aaa")
		if c.current.Load() != session {
			t.Error("the session was lost")
		}
	}
}

func TestAnEndlessReplyIsGivenUp(t *testing.T) {
	endless := http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		spaces := []byte(strings.Repeat(" ", 1<<16))
		for err := error(nil); err == nil; {
			_, err = w.Write(spaces)
		}
	})
	_, err := newClient(t, serve(t, endless).URL+"/mcp").Tools(t.Context())
	wantError(t, err, "limit of 16 MiB")
}

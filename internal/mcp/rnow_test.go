//go:build rnow

package mcp

import (
	"context"
	"encoding/json"
	"errors"
	"net"
	"os"
	"os/exec"
	"sync"
	"testing"
	"time"
)

func startPythonServer(t *testing.T, transport, port string) (kill func()) {
	t.Helper()
	python := os.Getenv("LOCKSTEP_RNOW_PYTHON")
	if err := exec.Command(python, "-c", "from importlib.metadata import version; version('mcp')").Run(); err != nil {
		t.Fatalf("LOCKSTEP_RNOW_PYTHON must name a Python with the mcp package: %v", err)
	}
	server := exec.Command(python, "testdata/server.py", transport, port)
	server.Stderr = t.Output()
	must(t, server.Start())
	kill = sync.OnceFunc(func() {
		_ = server.Process.Kill()
		_ = server.Wait()
	})
	t.Cleanup(kill)
	return kill
}

func freePort(t *testing.T) string {
	t.Helper()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	must(t, listener.Close())
	_, port, err := net.SplitHostPort(listener.Addr().String())
	must(t, err)
	return port
}

func TestRnowPythonServer(t *testing.T) {
	for _, transport := range []string{"streamable-http", "sse"} {
		t.Run(transport, func(t *testing.T) {
			ctx, cancel := context.WithTimeout(t.Context(), 2*time.Minute)
			defer cancel()
			port := freePort(t)
			kill := startPythonServer(t, transport, port)
			c := newClient(t, "localhost:"+port)
			must(t, c.Await(ctx))
			tools, err := c.Tools(ctx)
			must(t, err)
			if len(tools) != 3 || tools[0].Name != "add" || tools[0].Description != "Add two numbers." {
				t.Errorf("got tools %s", tools)
			}
			wantResult(t, c, "add", `{"a": 2, "b": 3}`, "5")
			wantResult(t, c, "picture", `{}`, "[image, image/png, 3 bytes: not shown]")
			if _, err := c.Call(ctx, "add", json.RawMessage(`{"a": "x"}`)); err == nil || errors.Is(err, ErrUnavailable) {
				t.Errorf("wrong arguments give the error %v", err)
			}
			var done sync.WaitGroup
			for range 8 {
				done.Go(func() { wantResult(t, c, "meet", `{}`, "met") })
			}
			done.Wait()

			kill()
			startPythonServer(t, transport, port)
			must(t, newClient(t, "localhost:"+port).Await(ctx))
			wantResult(t, c, "add", `{"a": 4, "b": 5}`, "9")
		})
	}
}

package main

import (
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func TestLoginStatusAndLogout(t *testing.T) {
	w, state := newWorkspace(t), t.TempDir()
	w.env = append(w.env, "LOCKSTEP_STATE_DIR="+state, "WANDB_BASE_URL=http://127.0.0.1:2/")
	said := w.exit(0, "tml-Zq7x-engine\r\n", "login", "localhost:1").stderr + w.exit(0, "Zq7x-wandb-key", "login", "wandb").stderr
	said += w.exit(2, "", "login", "tml-Zq7x-typed").stderr + w.exit(2, "", "login", "hub", "hf_Zq7xTyped").stderr
	assertContains(t, w.fail("login", "localhost:1"), "no key")
	if info, err := os.Stat(filepath.Join(state, "credentials.json")); err != nil || info.Mode().Perm() != 0o600 {
		t.Errorf("got %v, %v", info, err)
	}
	w.succeed("logout") // as rnow's scripts do
	status := w.succeed("status").stdout
	assertContains(t, status, "engine at http://localhost:1\n", "wandb at http://127.0.0.1:2\n")
	assertNoSecret(t, "the output", said+status+w.fail("check", "trainer.seed=tml-Zq7x-engine"))

	w.succeed("logout", "http://LOCALHOST:1/")
	if status := w.succeed("status").stdout; strings.Contains(status, "engine") || !strings.Contains(status, "wandb") {
		t.Errorf("got %q", status)
	}
	w.succeed("logout", "--all")
	assertNoSecret(t, "the file", w.read(filepath.Join(state, "credentials.json")))
}

func TestTheHubGetsOnlyTheTokenThatWasStoredForIt(t *testing.T) {
	tokens := make(chan string, 2)
	hub := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		tokens <- r.Header.Get("Authorization")
		w.WriteHeader(http.StatusBadRequest)
	}))
	defer hub.Close()
	w := newWorkspace(t)
	w.env = append(w.env, "HF_HUB_OFFLINE=0", "HF_ENDPOINT="+hub.URL)
	w.exit(0, "hf_Zq7xStored", "login", "hub")
	w.fail("run", "model.path=org/absent")
	w.env = append(w.env, "HF_ENDPOINT="+hub.URL+"/mirror")
	w.fail("run", "model.path=org/absent")
	if len(tokens) != 2 || <-tokens != "Bearer hf_Zq7xStored" || <-tokens != "" {
		t.Error("the token did not go to its hub alone")
	}
}

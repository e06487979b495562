package main

import (
	"io/fs"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

// Every secret of these tests holds this, and nothing else does.
const telltale = "Zq7x"

const carelessRewards = `import json, os, subprocess, time

from rnow.core import RewardArgs, reward

print("at import", open(".env").read(), open(os.environ["HF_TOKEN_PATH"]).read())


@reward
def loud(args: RewardArgs, messages: list) -> float:
    print("all of them", args.secrets, json.dumps(dict(os.environ)))
    subprocess.run("echo from a child $DB_PASSWORD", shell=True)
    key = args.secrets["SHOP_API_KEY"].encode()
    for part in (b"in parts " + key[:7], key[7:14], key[14:] + b"\n"):
        os.write(2, part)
        time.sleep(0.01)
    print("with no newline", os.environ["BUCKET"], end="")
    return 1.0


@reward
def failing(args: RewardArgs, messages: list) -> float:
    password = os.environ["DATABASE_URL"].split(":")[2]
    raise RuntimeError(f"refused {password} {os.environ['DB_PASSWORD']} {args.secrets['SHOP_API_KEY'][:16]}")
`

func newCarelessWorkspace(t *testing.T) *workspace {
	w := newWorkspace(t)
	token := filepath.Join(t.TempDir(), "token")
	w.write(token, "hf_Zq7xFromTheLogin\n")
	w.env = append(w.env, "HF_TOKEN_PATH="+token, `DB_PASSWORD=Zq7x"é\pass`, "DATABASE_URL=postgres://ann:Zq7x-pass@db/x",
		"REPLACED=Zq7x-in-the-shell")
	w.write(".env", "SHOP_API_KEY=sk-Zq7x81Zq7x52Zq7x93\nBUCKET=bucket-Zq7x\nREPLACED=Zq7x-in-the-file\n")
	w.write("rewards.py", carelessRewards)
	w.write("train.jsonl", promptRow("one", `"rewards": ["loud"]`)+promptRow("two", `"rewards": ["failing"]`))
	return w
}

func assertNoSecret(t *testing.T, where, text string) {
	t.Helper()
	if i := strings.Index(text, telltale); i >= 0 {
		t.Errorf("%s holds a secret: %q", where, text[max(0, i-60):min(len(text), i+30)])
	}
}

func TestSecretsReachNeitherOutputNorFiles(t *testing.T) {
	w := newCarelessWorkspace(t)
	trained := w.succeed("run", "trainer.max_steps=1", "data.group_size=2", "data.eval_file=train.jsonl", "trainer.eval_step=1")
	assertContains(t, trained.stderr, "at import SHOP_API_KEY=[secret]", "from a child [secret]", "in parts [secret]",
		"with no newline [secret]", "refused [secret]@db/x [secret] [secret]")
	assertContains(t, w.read(defaultRun+"/rollouts.jsonl"), "refused [secret]")
	tested := w.exit(1, "", "test", "--all")
	assertContains(t, tested.stdout, "refused [secret]")
	assertNoSecret(t, "the output", trained.stdout+trained.stderr+tested.stdout+tested.stderr)
	check(t, fs.WalkDir(os.DirFS(w.dir), ".", func(name string, entry fs.DirEntry, err error) error {
		if err == nil && !entry.IsDir() && name != ".env" {
			assertNoSecret(t, name, w.read(name))
		}
		return err
	}))
}

func TestATokenThatTheHubRepeatsIsBlanked(t *testing.T) {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("X-Error-Message", "bad header "+r.Header.Get("Authorization"))
		w.WriteHeader(http.StatusBadRequest)
	}))
	defer server.Close()
	w := newWorkspace(t)
	w.env = append(w.env, "HF_HUB_OFFLINE=0", "HF_ENDPOINT="+server.URL, "HF_TOKEN=hf_Zq7xFromTheShell")
	assertNoSecret(t, "the error", w.fail("run", "model.path=org/absent"))
	// An address that lost its key= on the command line, and a token typed where a value belongs.
	assertNoSecret(t, "the error", w.exit(2, "", "run", ".", server.URL+"/Zq7x/mcp").stderr)
	assertContains(t, w.fail("check", "trainer.seed=hf_Zq7xFromTheShell"), `trainer.seed is "[secret]"`)
}

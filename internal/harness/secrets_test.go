package harness

import (
	"encoding/json"
	"strings"
	"testing"
)

// The model reads schemas and results as tokens, which rollouts.jsonl keeps and anyone can decode.
func TestTheModelReadsNoCredential(t *testing.T) {
	const code = `import os
from rnow.core import tool

def described(function):
    function.__doc__ = "Asks the shop with " + os.environ["SHOP_API_KEY"]
    return function

@tool
@described
def shop() -> str:
    return os.environ["DB_PASSWORD"]
`
	t.Setenv("DB_PASSWORD", "Inherited-99")
	p := load(t, files{"tools.py": code, ".env": "SHOP_API_KEY=sk-abcd1234"},
		"rollout.mcp_url="+serveTools(t, "echo").URL+"/?apiKey=in-the-address")
	e := start(t, open(t, p), 0)
	schemas := string(e.harness.Tools(e.row))
	if !strings.Contains(schemas, "with [secret]") || strings.Contains(schemas, "sk-abcd1234") || !json.Valid([]byte(schemas)) {
		t.Errorf("got the schemas %s", schemas)
	}
	wantCall(t, e, "shop", `{}`, "[secret]")
	wantCall(t, e, "echo", `{"a":"in-the-address"}`, `{"a":"[secret]"}`)
}

package chat

import (
	"encoding/json"
	"slices"
	"testing"
)

func TestWhereTemplatesAreFound(t *testing.T) {
	const config = "tokenizer_config.json"
	for name, c := range map[string]struct {
		files            map[string]string
		plain, withTools string
	}{
		"string": {map[string]string{config: `{"chat_template": "a"}`}, "a", "a"},
		"named list": {map[string]string{config: `{"chat_template": [
			{"name": "tool_use", "template": "b"}, {"name": "default", "template": "a"}]}`}, "a", "b"},
		"jinja files win": {map[string]string{
			"chat_template.jinja":                      "a",
			"additional_chat_templates/tool_use.jinja": "b",
		}, "a", "b"},
		"chat_template.json": {map[string]string{
			config:               `{"chat_template": null}`,
			"chat_template.json": `{"chat_template": "a"}`,
		}, "a", "a"},
		"BOM and CRLF": {map[string]string{"chat_template.jinja": "\ufeffa\r\nb\r\n"}, "a\nb", "a\nb"},
		"UTF-16":       {map[string]string{"chat_template.jinja": "\xff\xfea\x00"}, "a", "a"},
		"token map": {map[string]string{
			config:                    `{"chat_template": "{{ bos_token }}{{ pad_token }}", "pad_token": null}`,
			"special_tokens_map.json": `{"bos_token": {"content": "<|im_start|>"}}`,
		}, "<|im_start|>", "<|im_start|>"},
	} {
		f := mustLoad(t, modelFolder(t, c.files))
		plain := mustRender(t, f, greeting(), Options{Tools: json.RawMessage("null")})
		withTools := mustRender(t, f, greeting(), Options{Tools: json.RawMessage("[{}]")})
		if plain != c.plain || withTools != c.withTools {
			t.Errorf("%s: got %q, and with tools %q", name, plain, withTools)
		}
	}
}

func TestModelWithoutTemplateStillTokenizes(t *testing.T) {
	f := mustLoad(t, modelFolder(t, map[string]string{"tokenizer_config.json": "{}"}))
	if got := f.Reply(f.Tokenizer().Encode("Hi")).Content; got != "Hi" {
		t.Errorf("got %q", got)
	}
	_, err := f.Encode(greeting(), Options{})
	wantError(t, err, "no default chat template", "chat_template.jinja")
	_, err = f.Supervised(append(greeting(), Message{Role: "assistant"}), Options{})
	wantError(t, err, "no default chat template")
	wantError(t, f.Check(withTools()), "no default chat template", "tools")
}

func TestStopTokens(t *testing.T) {
	const endOfText, imEnd = 480, 482
	f := mustLoad(t, modelFolder(t, map[string]string{
		"tokenizer_config.json":  `{"eos_token": "<|endoftext|>"}`,
		"chat_template.jinja":    string(readFile(t, "testdata/templates/chatml.jinja")),
		"generation_config.json": `{"eos_token_id": [7, 480]}`,
		"config.json":            `{"eos_token_id": 9}`,
	}))
	if got, want := f.StopTokens(), []int32{imEnd, endOfText, 7, 9}; !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}

	f = mustLoad(t, modelFolder(t, map[string]string{
		"chat_template.jinja": "{% for m in messages %}{{ m.content }}.{% endfor %}",
		"config.json":         `{"eos_token_id": null}`,
	}))
	if got := f.StopTokens(); !slices.Equal(got, []int32{imEnd}) {
		t.Errorf("plain text after a reply, or a null id, became a stop token: %v", got)
	}
}

func TestDamagedSettingsAreNamed(t *testing.T) {
	for name, text := range map[string]string{
		"generation_config.json": `{"eos_token_id": "two"}`,
		"config.json":            `{`,
		"tokenizer_config.json":  `{"chat_template": 3}`,
	} {
		_, err := Load(modelFolder(t, map[string]string{name: text}))
		wantError(t, err, name)
	}
}

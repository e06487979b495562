package chat

import (
	"testing"
	"time"
)

func TestJinjaMatchesTransformers(t *testing.T) {
	lines := decodeLines[struct {
		Messages       []Message // on the first line only
		Template, Text string
	}](t, readFile(t, "testdata/snippets.jsonl"))
	for _, c := range lines[1:] {
		r := newRenderer("test", c.Template, map[string]string{"eos_token": "<|im_end|>"})
		if got, err := r.render(lines[0].Messages, Options{}, false, time.Time{}); got != c.Text || err != nil {
			t.Errorf("%q: error %v\n got %q\nwant %q", c.Template, err, got, c.Text)
		}
	}
}

func TestStrftimeNow(t *testing.T) {
	now := time.Date(2024, time.July, 6, 15, 4, 9, 0, time.UTC)
	r := newRenderer("test", `{{ strftime_now("%d %b %Y, %A %-d %B %I:%M %p, 1 of 2 Mon 100%%") }}`, nil)
	got, err := r.render(greeting(), Options{}, false, now)
	if want := "06 Jul 2024, Saturday 6 July 03:04 PM, 1 of 2 Mon 100%"; got != want || err != nil {
		t.Errorf("got %q and error %v", got, err)
	}
}

func TestFaultyTemplatesFailWhenUsed(t *testing.T) {
	for source, want := range map[string]string{
		"{{ raise_exception('roles must alternate') }}":    "roles must alternate",
		"a\n{% if true %}\n{{ 'b\n' }}\n{% include 'x' %}": "line 5",
		"\n{{ a":                    "line 2",
		"{# a":                      "not closed",
		"{% %}":                     "empty",
		"{{ nothing | tojson }}":    "undefined",
		"{{ nothing.strip() }}":     "string method",
		"{{ 'a'.find('a', 1) }}":    "not supported",
		"{{ 'a' * 'b' }}":           "two numbers",
		"{{ range(1000000) }}":      "range",
		"{{ strftime_now('%U') }}":  "%U",
		"{{ [] | map('trim') }}":    "map",
		"{% set a, b = 1, 2 %}":     "several names",
		"{% for a, b in [] if a %}": "several names",
		"{% filter indent(2) %}":    "filter block",
		"{% macro f() %}{{ f() }}{% endmacro %}{{ f() }}": "nested",
	} {
		_, err := withTemplate(t, source).Encode(greeting(), Options{})
		wantError(t, err, "chat_template.jinja", want)
	}
}

func TestEveryPrefixOfATemplateIsHandled(t *testing.T) {
	source := string(readFile(t, "testdata/templates/headers.jinja"))
	refused := 0
	for end := range source {
		if _, err := compileTemplate(source[:end]); err != nil {
			refused++
		}
	}
	if refused < len(source)/2 {
		t.Errorf("only %d of %d cut-off templates were refused", refused, len(source))
	}
}

func TestTemplateCannotChangeMessages(t *testing.T) {
	f := withTemplate(t, "{{ messages[0].tags }}{% set _ = messages[0].tags.append(2) %}")
	messages := decode[[]Message](t, `[{"role": "user", "content": "", "tags": [1]}]`)
	for range 2 {
		if got := mustRender(t, f, messages, Options{}); got != "[1]" {
			t.Errorf("got %q", got)
		}
	}
}

func TestTheDateCanBeFixed(t *testing.T) {
	f := withTemplate(t, `{{ strftime_now("%F") }}`).At(time.Date(2024, time.July, 6, 0, 0, 0, 0, time.UTC))
	if got := mustRender(t, f, greeting(), Options{}); got != "2024-07-06" {
		t.Errorf("got %q", got)
	}
}

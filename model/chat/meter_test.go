package chat

import (
	"runtime"
	"strings"
	"testing"
	"time"
)

// repeated runs body 100 times, with a namespace whose x starts as first.
func repeated(first, body string) string {
	return "{% set ns = namespace(x=" + first + ") %}{% for i in range(100) %}" + body + "{% endfor %}"
}

func renderOnce(source string, messages []Message) (string, error) {
	r := &renderer{origin: "chat_template.jinja"}
	var err error
	if r.template, err = compileTemplate(source); err != nil {
		return "", err
	}
	return r.render(messages, Options{}, false, time.Time{})
}

func TestRunawayTemplatesAreStoppedWithLittleMemory(t *testing.T) {
	const long = "{% set s = 'a' * 100000 %}"
	idle := "{% if false %}" + strings.Repeat("{{ a }}", 500) + "{% endif %}"
	for _, c := range [][2]string{
		{"steps", "{% set r = range(1000) %}{% for a in r %}{% for b in r %}{% for c in r %}" + idle + "{% endfor %}{% endfor %}{% endfor %}"},
		{"steps", "{% macro f(n) %}" + idle + "{% if n %}{{ f(n - 1) }}{{ f(n - 1) }}{% endif %}{% endmacro %}{{ f(100) }}"},
		{"steps", long + "{% for i in range(100000) %}{% if 'b' in s %}{% endif %}{% endfor %}"},
		{"text and lists", repeated("'a'", "{% set ns.x = ns.x + ns.x %}")},
		{"text and lists", repeated("'a'", "{% set ns.x = ns.x ~ ns.x %}")},
		{"text and lists", repeated("[1]", "{% set ns.x = ns.x + ns.x %}")},
		{"text and lists", repeated("'a'", "{% set y %}{{ ns.x }}{{ ns.x }}{% endset %}{% set ns.x = y %}")},
		{"text and lists", repeated("[]", "{% set _ = ns.x.append(range(100000)) %}")},
		{"text and lists", "{% for i in range(100000) %}" + strings.Repeat("text ", 1000) + "{% endfor %}"},
		{"text and lists", "{{ [1][0:1000000000000:2] }}"},
		{"text and lists", "{% for c in 'a' * 10000000 %}{% endfor %}"},
		{"a value of more", repeated("[1]", "{% set ns.x = [ns.x, ns.x] %}") + "{{ ns.x | tojson }}"},
		{"contains itself", "{% set ns = namespace() %}{% set ns.x = ns %}{{ ns }}"},
		{"contains itself", "{% set l = [] %}{% set _ = l.append(l) %}{{ l == l }}"},
		{"* makes", "{{ 'a' * 1000 * 1000 * 1000 * 1000 }}"},
		{"* makes", "{{ 9000000000000000000 * [1, 2] }}"},
		{"replace makes", long + "{{ s.replace('a', s) }}"},
		{"replace makes", long + "{{ s | replace('', s) }}"},
		{"join makes", long + "{{ range(100000) | join(s) }}"},
		{"indent makes", "{{ 'a' | indent(1000000000000) }}"},
		{"split makes", "{{ (',' * 10000000).split(',') }}"},
		{"list of characters", "{{ ('a' * 10000000) | list }}"},
		{"tojson has an indent", "{{ [1] | tojson(indent=1000000000000) }}"},
		{"default of a macro", "{% macro f(a=f()) %}{% endmacro %}{{ f() }}"},
		{"nested more than 200", "{% set ns = namespace() %}{% macro f() %}{% set ns.c = caller %}{{ caller() }}{% endmacro %}" +
			"{% call f() %}{{ ns.c() }}{% endcall %}"},
		{"nested more than 50", "{{ " + strings.Repeat("(", 1000) + "1" + strings.Repeat(")", 1000) + " }}"},
		{"nested more than 50", strings.Repeat("{% if a %}", 1000)},
		{"tags and texts", strings.Repeat("{{ a }}", maxPieces+1)},
		{"longer than 256 KiB", strings.Repeat("a", maxTemplateBytes+1)},
	} {
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		_, err := renderOnce(c[1], greeting())
		runtime.ReadMemStats(&after)
		if allocated := after.TotalAlloc - before.TotalAlloc; err == nil || !strings.Contains(err.Error(), c[0]) || allocated > 128<<20 {
			t.Errorf("%.80q: got %v after allocating %d MiB, want %q", c[1], err, allocated>>20, c[0])
		}
	}
}

func TestLongConversationsAreWithinTheLimits(t *testing.T) {
	source := string(readFile(t, "testdata/templates/thinking.jinja"))
	many := make([]Message, 10_001)
	for i := range many {
		many[i] = Message{Role: []string{"user", "assistant"}[i%2], Content: "Hi"}
	}
	for _, messages := range [][]Message{many, {{Role: "user", Content: strings.Repeat("a", baseBytes+1)}}} {
		if text, err := renderOnce(source, messages); err != nil || strings.Count(text, "<|im_end|>") != len(messages) {
			t.Errorf("%d messages: got %d bytes and %v", len(messages), len(text), err)
		}
	}
}

func TestARunawayTemplateIsFoundWhenLoaded(t *testing.T) {
	f := withTemplate(t, "{{ 'a' * 1000000000000 }}")
	wantError(t, f.standard.err, "chat_template.jinja", "over the limit")
}

package endurance

import (
	"fmt"

	"lockstep/internal/fixture"
	"lockstep/internal/jsonfile"
)

// terseTemplate only names the tools, because the emulator pays dearly for every token of a prompt.
const terseTemplate = `{% for tool in tools or [] %}{{ tool.function.name }}{% endfor %}` +
	`{% for message in messages %}<|im_start|>{{ message.content }}{% for call in message.tool_calls or [] %}` +
	`<tool_call>{"name": "{{ call.function.name }}", "arguments": {{ call.function.arguments | tojson }}}</tool_call>` +
	`{% endfor %}<|im_end|>{% endfor %}{% if add_generation_prompt %}<|im_start|>{% endif %}`

// makeAgent gives even a random model episodes of one, two and three turns. Of the ids that its tokenizer
// does not use, half become whole tool calls, and half end a turn.
func (p *project) makeAgent() {
	var model struct {
		Size int `json:"vocab_size"`
	}
	var tokenizer struct {
		Added []map[string]any `json:"added_tokens"`
	}
	check(p.t, jsonfile.Read(p.path("model/config.json"), &model))
	check(p.t, jsonfile.Read(p.path("model/tokenizer.json"), &tokenizer))
	var ends []int
	for id := int(tokenizer.Added[len(tokenizer.Added)-1]["id"].(float64)) + 1; id < model.Size; id++ {
		text, isEnd := fmt.Sprintf(`<tool_call>{"name": "square", "arguments": {"n": %d}}</tool_call>`, id), id%2 == 0
		if isEnd {
			text, ends = fmt.Sprintf("<|end %d|>", id), append(ends, id)
		}
		tokenizer.Added = append(tokenizer.Added, map[string]any{"id": id, "content": text, "special": isEnd, "normalized": false})
	}
	fixture.EditJSON(p.t, p.path("model/tokenizer.json"), map[string]any{"added_tokens": tokenizer.Added})
	fixture.EditJSON(p.t, p.path("model/generation_config.json"), map[string]any{"eos_token_id": ends})
	fixture.EditJSON(p.t, p.path("model/tokenizer_config.json"), map[string]any{"chat_template": terseTemplate})
}

package project

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"

	"lockstep/model/chat"
)

// openers are the fields that a conversation can start in. Each is a shape of row.
func openers() []string { return []string{"messages", "conversations", "prompt", "question"} }

// conversation reads the row's messages, whatever its shape. Where replies are sampled, the row's own answer
// goes to its metadata, after templating, so that no $answer gives it away.
func (p *rowParser) conversation(fields object) []chat.Message {
	faults := len(p.faults)
	opener := p.opener(fields)
	turns := p.turns(opener, fields.get(opener))
	if len(turns) == 0 {
		if len(p.faults) == faults {
			p.failWithoutMessages(fields)
		}
		return nil
	}
	p.checkOtherOpeners(fields, opener, turns)
	if opener != "messages" || p.maps("system") {
		turns = p.withSystem(fields.get("system"), turns)
	}
	samples := p.datasetType == RL || p.datasetType == Distill
	if !samples {
		turns = p.withReply(fields, opener, turns)
	}
	if len(p.faults) > faults {
		return nil
	}
	messages := p.messages(turns)
	if samples {
		p.keepAnswer(fields)
	}
	return messages
}

func (p *rowParser) failWithoutMessages(fields object) {
	if fields.get("text") != nil {
		p.fail(`the row needs messages or a prompt: for rows of "text", use dataset_type midtrain`)
		return
	}
	p.fail(`the row needs messages, like "messages": [{"role": "user", "content": "..."}], or a prompt, question or conversations `+
		"that is not empty: it has %s (data.columns can name another column)", fields.listing())
}

// opener prefers the field that data.columns names.
func (p *rowParser) opener(fields object) string {
	names := openers()
	i := slices.IndexFunc(names, p.maps)
	if i < 0 {
		i = slices.IndexFunc(names, func(name string) bool { return fields.get(name) != nil })
	}
	return names[max(i, 0)]
}

// checkOtherOpeners refuses a second shape, unless it only repeats a message, as many data sets' prompt does.
func (p *rowParser) checkOtherOpeners(fields object, opener string, turns []json.RawMessage) {
	for _, other := range openers() {
		if other == opener || fields.get(other) == nil || p.maps(opener) {
			continue
		}
		text := strings.TrimSpace(fields.text(other))
		repeats := func(turn json.RawMessage) bool { return strings.Contains(turnText(turn, "content"), text) }
		if !opensWith(fields.get(other), '"') || !slices.ContainsFunc(turns, repeats) {
			p.fail("the row has both %s and %s, which differ: remove one, or choose with data.columns, like {%[1]s: %[1]s}", opener, other)
		}
	}
}

func turnText(turn json.RawMessage, key string) string {
	fields, _ := splitObject(turn)
	return fields.text(key)
}

// turns returns the messages that a field holds, or stands for.
func (p *rowParser) turns(field string, value json.RawMessage) []json.RawMessage {
	items, isList := splitList(value)
	switch {
	case value == nil || field == "messages":
		return items
	case field == "conversations":
		for i, item := range items {
			var err error
			if items[i], err = fromShareGPT(item); err != nil {
				p.fail("turn %d of conversations %w", i+1, err)
			}
		}
		return items
	case isList && (len(items) == 0 || opensWith(items[0], '{')):
		return items
	case string(value) == `""`: // as an empty cell is
		return nil
	case field == "prompt" || field == "question":
		return p.textTurn("user", field, value)
	}
	return p.textTurn("assistant", field, value)
}

// textTurn takes a number as it was written, which is what a table's cell would hold.
func (p *rowParser) textTurn(role, field string, value json.RawMessage) []json.RawMessage {
	switch first := value[0]; {
	case first == '-' || '0' <= first && first <= '9':
		value = slices.Concat([]byte(`"`), value, []byte(`"`))
	case first != '"':
		p.fail(`%s must be text in quotes, or a list of messages like [{"role": %q, "content": "..."}]`, field, role)
		return nil
	}
	return []json.RawMessage{slices.Concat([]byte(`{"role":"`+role+`","content":`), value, []byte("}"))}
}

// fromShareGPT rewrites a turn of from and value. Any other is left to the rules for messages.
func fromShareGPT(turn json.RawMessage) (json.RawMessage, error) {
	fields, _ := splitObject(turn)
	if fields.get("from") == nil {
		return turn, nil
	}
	if fields.get("role") != nil || fields.get("content") != nil {
		return nil, errors.New("has from and value as well as role or content: keep one pair")
	}
	role := shareGPTRole(fields.text("from"))
	if role == "" {
		return nil, fmt.Errorf("is from %.60q, but needs system, human, gpt or tool", fields.text("from"))
	}
	message := object{{"role", json.RawMessage(`"` + role + `"`)}}
	if value := fields.get("value"); value != nil {
		message = append(message, member{"content", value})
	}
	return append(message, slices.DeleteFunc(fields, func(m member) bool {
		return m.isNull() || m.name == "from" || m.name == "value"
	})...).encode(), nil
}

func shareGPTRole(from string) string {
	switch strings.ToLower(from) {
	case "system":
		return "system"
	case "human", "user":
		return "user"
	case "gpt", "assistant", "chatgpt", "bard", "bing", "model":
		return "assistant"
	case "tool", "observation":
		return "tool"
	}
	return ""
}

func (p *rowParser) withSystem(value json.RawMessage, turns []json.RawMessage) []json.RawMessage {
	switch {
	case value == nil || string(value) == `""`:
	case !opensWith(value, '"'):
		p.fail("system must be text in quotes")
	case turnText(turns[0], "role") != "system":
		return append(p.textTurn("system", "system", value), turns...)
	case turnText(turns[0], "content") != unquote(value):
		p.fail("the row has both a system field and a system message, which differ: keep one")
	}
	return turns
}

// replyField returns completion or answer: the one that data.columns names, or else the preferred one if the
// row has it.
func (p *rowParser) replyField(fields object, preferAnswer bool) string {
	preferred, other := "completion", "answer"
	if preferAnswer {
		preferred, other = other, preferred
	}
	if !p.maps(preferred) && (p.maps(other) || fields.get(preferred) == nil) {
		return other
	}
	return preferred
}

// withReply adds the completion or answer to learn. Beside a conversation that has its reply, an answer is a label.
func (p *rowParser) withReply(fields object, opener string, turns []json.RawMessage) []json.RawMessage {
	field := p.replyField(fields, opener == "question")
	value, last := fields.get(field), turns[len(turns)-1]
	switch whole := opener == "messages" || opener == "conversations"; {
	case value == nil && whole:
	case !whole || turnText(last, "role") != "assistant":
		faults := len(p.faults)
		reply := p.turns(field, value)
		if len(reply) == 0 && len(p.faults) == faults && !whole && p.datasetType == SFT && turnText(last, "role") != "assistant" {
			p.fail("an sft row needs a completion or an answer that is not empty, to learn from: "+
				"it has %s (data.columns can name another column)", fields.listing())
		}
		return append(turns, reply...)
	case field == "completion" && !strings.Contains(turnText(last, "content"), strings.TrimSpace(unquote(value))),
		field == "completion" && !opensWith(value, '"'):
		p.fail("the row has a completion, but its %s end with another reply: keep one", opener)
	}
	return turns
}

// keepAnswer makes the row's answer or completion its metadata.answer, where rewards look for it.
func (p *rowParser) keepAnswer(fields object) {
	field := p.replyField(fields, true)
	answer := fields.get(field)
	if items, _ := splitList(answer); len(items) == 1 && turnText(items[0], "role") == "assistant" {
		message, _ := splitObject(items[0])
		answer = message.get("content")
	}
	if answer == nil || string(answer) == `""` {
		return
	}
	metadata, _ := splitObject(p.row.Metadata)
	switch earlier := metadata.get("answer"); {
	case earlier == nil && metadata.get("expected_answer") != nil && !p.maps(field), earlier != nil && field == "completion" && !p.maps(field):
		// The metadata has the answer to grade by, and this is a worked solution.
	case earlier == nil:
		metadata = slices.DeleteFunc(metadata, func(m member) bool { return m.name == "answer" })
		p.row.Metadata = append(metadata, member{"answer", answer}).encode()
	case !bytes.Equal(earlier, answer) && pythonStr(earlier) != pythonStr(answer):
		p.fail("the row has both %s and metadata.answer, which differ: keep one", field)
	}
}

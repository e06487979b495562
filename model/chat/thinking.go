package chat

import (
	"slices"
	"strings"

	"github.com/ardanlabs/jinja"
)

const (
	thinkOpen    = "<think>"
	thinkClose   = "</think>"
	reasoningKey = "reasoning_content"
)

// reasoningKeys are the names under which a message may hold its reasoning, the standard one first.
var reasoningKeys = []string{reasoningKey, "thinking", "reasoning"}

// WithoutThinking returns an assistant's message without its reasoning: think blocks (also one that was cut
// off, or that the prompt opened), thinking parts and keys like reasoning_content. Other roles are unchanged.
func WithoutThinking(m Message) Message {
	if m.Role != roleAssistant {
		return m
	}
	object := m.MapText(removeThinkBlocks).object()
	for _, key := range reasoningKeys {
		deleteField(object, key)
	}
	if content := field(object, "content"); content.IsList() {
		parts := content.AsList()
		parts.Items = slices.DeleteFunc(parts.Items, func(part jinja.Value) bool {
			return stringField(part, "type") == "thinking"
		})
	}
	return messageOf(object)
}

// aliasReasoning copies a message's reasoning to the two names that templates read, as Transformers does.
func aliasReasoning(object jinja.Value) {
	dict := object.AsDict()
	i := slices.IndexFunc(reasoningKeys, dict.Has)
	if i < 0 {
		return
	}
	reasoning := field(object, reasoningKeys[i])
	dict.Set(reasoningKey, reasoning)
	if !dict.Has("thinking") {
		dict.Set("thinking", reasoning)
	}
}

func removeThinkBlocks(text string) string {
	var kept strings.Builder
	for {
		block, rest, closed := strings.Cut(text, thinkClose)
		before, _, opened := strings.Cut(block, thinkOpen)
		if opened || !closed {
			kept.WriteString(before)
		}
		if !closed {
			return kept.String()
		}
		text = strings.TrimLeft(rest, "\r\n")
	}
}

// leadingReasoning returns what precedes the end of a text's think block, without the tags.
func leadingReasoning(text string) string {
	block, _, closed := strings.Cut(text, thinkClose)
	if !closed {
		return ""
	}
	return strings.Trim(strings.TrimPrefix(strings.TrimSpace(block), thinkOpen), "\n")
}

// thinkBlock lays reasoning out as Qwen3 and DeepSeek-R1 write it.
func thinkBlock(reasoning string) string {
	return thinkOpen + "\n" + strings.Trim(reasoning, "\n") + "\n" + thinkClose + "\n\n"
}

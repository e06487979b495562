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

// WithoutThinking returns an assistant's message without its reasoning: think blocks (also one that was cut
// off, or that the prompt opened), thinking parts and reasoning_content. Other roles are returned unchanged.
func WithoutThinking(m Message) Message {
	if m.Role != roleAssistant {
		return m
	}
	object := m.MapText(removeThinkBlocks).object()
	deleteField(object, reasoningKey)
	if content := field(object, "content"); content.IsList() {
		parts := content.AsList()
		parts.Items = slices.DeleteFunc(parts.Items, func(part jinja.Value) bool {
			return stringField(part, "type") == "thinking"
		})
	}
	return messageOf(object)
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

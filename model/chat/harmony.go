package chat

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"lockstep/model/tokenizer"
)

// Harmony is the format of gpt-oss. A turn is a run of notes, each with an author, a channel and maybe a recipient:
//
//	<|start|>assistant to=functions.add<|channel|>commentary <|constrain|>json<|message|>{"a":1}<|call|>
//
// It is written and read as tokens, without the model's template, which loses calls and preambles and cannot tell
// a control token from its spelling. The tokens are those of the openai-harmony package.

const (
	roleDeveloper = "developer"

	channelAnalysis   = "analysis"
	channelCommentary = "commentary"
	channelFinal      = "final"

	functionPrefix = "functions."
	spelledChannel = "<|channel|>"
)

// harmony is the format's control tokens in one tokenizer.
type harmony struct {
	tokenizer                          *tokenizer.Tokenizer
	start, channel, constrain, message int32
	end, call, done                    int32 // done is <|return|>, which only the sampler may see
	stopTokens                         []int32
}

// note is what Harmony calls a message.
type note struct {
	author, recipient, channel, text string
}

func (n note) isCall() bool     { return n.author == roleAssistant && n.recipient != "" }
func (n note) isAnswer() bool   { return n.on(channelFinal) }
func (n note) isAnalysis() bool { return n.on(channelAnalysis) }

func (n note) on(channel string) bool {
	return n.author == roleAssistant && n.recipient == "" && n.channel == channel
}

// findHarmony returns nil unless the tokenizer has Harmony's tokens, and the template, if any, is Harmony's.
func (f *Format) findHarmony(template string) *harmony {
	if template != "" && !strings.Contains(template, spelledChannel) {
		return nil
	}
	h := &harmony{tokenizer: f.tokenizer}
	for spelling, token := range map[string]*int32{
		"<|start|>": &h.start, spelledChannel: &h.channel, "<|constrain|>": &h.constrain, "<|message|>": &h.message,
		"<|end|>": &h.end, "<|call|>": &h.call, "<|return|>": &h.done,
	} {
		found := f.controlToken(spelling)
		if found == nil {
			return nil
		}
		*token = found[0]
	}
	return h
}

// stopAt sets the stop tokens, given those that the model's files name. <|end|> is never one: it ends the analysis.
func (h *harmony) stopAt(named []int32) {
	h.stopTokens = []int32{h.done, h.call}
	for _, token := range named {
		if token != h.end && !slices.Contains(h.stopTokens, token) {
			h.stopTokens = append(h.stopTokens, token)
		}
	}
}

// write appends a note, as it stands in a conversation's history.
func (h *harmony) write(tokens []int32, n note) []int32 {
	tokens = h.writeText(append(tokens, h.start), n.author)
	if n.recipient != "" {
		tokens = h.writeText(tokens, " to="+n.recipient)
	}
	if n.channel != "" {
		tokens = h.writeText(append(tokens, h.channel), n.channel)
	}
	if n.isCall() {
		tokens = h.writeText(append(h.writeText(tokens, " "), h.constrain), "json")
	}
	return append(h.writeText(append(tokens, h.message), n.text), h.ending(n))
}

func (h *harmony) writeText(tokens []int32, text string) []int32 {
	return append(tokens, h.tokenizer.EncodeOrdinary(text)...)
}

func (h *harmony) writeAll(tokens []int32, notes []note) []int32 {
	for _, n := range notes {
		tokens = h.write(tokens, n)
	}
	return tokens
}

func (h *harmony) ending(n note) int32 {
	if n.isCall() {
		return h.call
	}
	return h.end
}

// writePrompt appends the generation prompt.
func (h *harmony) writePrompt(tokens []int32, o Options) []int32 {
	if o.thinkingOff() {
		tokens = h.write(tokens, emptyAnalysis)
	}
	return h.writeText(append(tokens, h.start), roleAssistant)
}

// prompts reports whether tokens end with a generation prompt.
func (h *harmony) prompts(tokens []int32) bool {
	prompt := h.writePrompt(nil, Options{})
	return slices.Equal(tokens[max(0, len(tokens)-len(prompt)):], prompt)
}

// emptyAnalysis opens each turn when thinking is off, for which Harmony has no setting. Unlike a prompt that opens
// the final channel, it leaves the model free to call a tool.
var emptyAnalysis = note{author: roleAssistant, channel: channelAnalysis}

func (o Options) thinkingOff() bool { return o.Thinking != nil && !*o.Thinking }

// harmonyEffort returns the nearest of Harmony's three levels.
func harmonyEffort(o Options) (string, error) {
	unset := "medium"
	if o.thinkingOff() {
		unset = "low"
	}
	switch cmp.Or(o.Effort, unset) {
	case "minimal", "low":
		return "low", nil
	case "medium":
		return "medium", nil
	case "high", "xhigh", "max":
		return "high", nil
	}
	return "", fmt.Errorf("the reasoning effort must be low, medium or high, not %.40q", o.Effort)
}

// systemNote says what gpt-oss was trained to be told. The user's own system message is the developer's note.
func systemNote(effort string, now time.Time, hasTools bool) note {
	text := "You are ChatGPT, a large language model trained by OpenAI.\nKnowledge cutoff: 2024-06\n" +
		"Current date: " + now.Format(time.DateOnly) + "\n\nReasoning: " + effort + "\n\n" +
		"# Valid channels: analysis, commentary, final. Channel must be included for every message."
	if hasTools {
		text += "\nCalls to these tools must go to the commentary channel: 'functions'."
	}
	return note{author: roleSystem, text: text}
}

// developerNotes returns one note, or none if there is nothing to say.
func developerNotes(instructions, tools string) []note {
	if instructions != "" {
		instructions = "# Instructions\n\n" + instructions
	}
	if text := paragraphs(instructions, tools); text != "" {
		return []note{{author: roleDeveloper, text: text}}
	}
	return nil
}

// paragraphs joins the texts that are not empty.
func paragraphs(texts ...string) string {
	return strings.Join(slices.DeleteFunc(slices.Clone(texts), func(text string) bool { return text == "" }), "\n\n")
}

// harmonyCallOpening has the header in the order that the model itself writes it in.
func harmonyCallOpening(name string) string {
	const opening = spelledChannel + channelCommentary + " to=functions"
	if name == "" {
		return opening
	}
	return opening + "." + name + " <|constrain|>json<|message|>"
}

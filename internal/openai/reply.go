package openai

import (
	"context"
	"crypto/rand"
	"net/http"
	"time"
)

// A layout writes a job's choices as its route's JSON.
type layout interface {
	// names returns the start of a reply's id, and what its object is called whole and in a stream.
	names() (idPrefix, whole, chunk string)
	// whole returns a choice whose only delta is d.
	whole(d delta) any
	// opening returns the choices of the chunks, one each, that a stream has before any delta.
	opening(index int) []any
	// chunks does the same for a delta.
	chunks(d delta) []any
}

// reply is a whole reply, or one chunk of a stream.
type reply struct {
	ID      string `json:"id"`
	Object  string `json:"object"`
	Created int64  `json:"created"`
	Model   string `json:"model"`
	Choices []any  `json:"choices"`
	Usage   *usage `json:"usage,omitempty"`
}

// answer runs a job and writes its reply.
func (h *Handler) answer(ctx context.Context, out *writer, j *job, l layout) error {
	idPrefix, whole, chunk := l.names()
	r := reply{ID: idPrefix + rand.Text(), Object: whole, Created: time.Now().Unix(), Model: j.model, Choices: []any{}}
	if j.stream {
		r.Object = chunk
		return h.stream(ctx, out, j, l, r)
	}
	err := j.run(ctx, func(deltas []delta) error {
		for _, d := range deltas {
			r.Choices = append(r.Choices, l.whole(d))
		}
		return nil
	})
	if err != nil {
		return err
	}
	r.Usage = h.countUsage(j)
	return out.whole(http.StatusOK, r)
}

func (h *Handler) stream(ctx context.Context, out *writer, j *job, l layout, empty reply) error {
	err := j.run(ctx, func(deltas []delta) error {
		var choices []any
		if !out.streaming { // clients expect to meet the choices in order
			for index := range j.choices {
				choices = append(choices, l.opening(index)...)
			}
		}
		for _, d := range deltas {
			choices = append(choices, l.chunks(d)...)
		}
		return sendChunks(out, empty, choices)
	})
	if err != nil {
		return err
	}
	if empty.Usage = h.countUsage(j); j.includeUsage {
		if err := out.event(empty); err != nil {
			return err
		}
	}
	out.queue("[DONE]")
	return out.flush()
}

func sendChunks(out *writer, chunk reply, choices []any) error {
	for _, choice := range choices {
		chunk.Choices = []any{choice}
		if err := out.event(chunk); err != nil {
			return err
		}
	}
	return out.flush()
}

func (h *Handler) countUsage(j *job) *usage {
	u := j.usage()
	h.count(func(s *Stats) {
		s.PromptTokens += u.PromptTokens
		s.CachedTokens += u.PromptDetails.CachedTokens
		s.CompletionTokens += u.CompletionTokens
	})
	return u
}

package grpo

import (
	"cmp"
	"context"
	"errors"
	"slices"

	"lockstep/engine"
	"lockstep/model/chat"
)

// Conversation takes the model's turns in one episode, and records the tokens that it read and wrote. It is
// for one goroutine at a time; different conversations may be used at once.
type Conversation struct {
	roller     roller
	ctx        context.Context // ends when no turn can follow
	seed       uint64          // one is enough for a sequence, since a draw also depends on its position
	makesCalls bool
	lastTurn   int    // from 1; its pages are not kept
	freePages  func() // those of the latest turn

	episode  Episode
	turns    []span
	opening  int     // where the messages of the present sequence begin
	unread   int     // where those begin that the model has not read
	previous []int32 // the latest turn, or nil before the first of a sequence
}

// span is where a turn's sampled tokens lie.
type span struct {
	sequence, start, end int
	untrained            bool
}

// Turn is one reply of the model.
type Turn struct {
	// Text is all that was sampled, less the end token. It includes thinking, the markup of calls, a stop
	// string, and what follows that within its last token. Harmony's analysis is given as a think block.
	Text      string
	Message   chat.Message // as the episode holds it, with the well-formed calls moved out of its content
	Calls     []chat.Call  // a turn that was truncated makes none
	Truncated bool         // it ended at Rollout.MaxTokens or at the end of the context

	PromptTokens, SampledTokens int
}

func (r roller) converse(ctx context.Context, opening []chat.Message, seed uint64) *Conversation {
	return &Conversation{roller: r, ctx: ctx, seed: seed, freePages: func() {}, episode: Episode{Messages: slices.Clone(opening)}}
}

// Reply samples the model's next turn, which also ends once its text holds one of the stop strings. If the
// context has no room for a token, the error wraps engine.ErrContextFull. After any error the conversation
// has the turns that it had before.
func (c *Conversation) Reply(ctx context.Context, stop ...string) (Turn, error) {
	if err := ctx.Err(); err != nil {
		return Turn{}, err
	}
	prompt, err := c.prompt()
	if err != nil {
		return Turn{}, err
	}
	if c.branches(prompt) {
		c.reseed()
	}
	// The engine keeps a turn's pages for as long as its context lasts, which must be longer than the caller's.
	keeping, free := context.WithCancel(c.ctx)
	defer context.AfterFunc(ctx, free)()
	request := c.roller.request(prompt, 1, c.seed)
	request.Keep = len(c.turns)+1 < c.lastTurn
	drawn, version, err := c.roller.sample(keeping, request, stop)
	c.freePages()
	c.freePages = free
	if err != nil {
		c.episode.Truncated = c.episode.Truncated || errors.Is(err, engine.ErrContextFull)
		return Turn{}, cmp.Or(ctx.Err(), err)
	}
	return c.record(prompt, drawn[0], version), nil
}

func (c *Conversation) prompt() ([]int32, error) {
	e, r := &c.episode, c.roller
	if c.opening == len(e.Messages) {
		return nil, errors.New("the conversation has no message to reply to")
	}
	if c.previous == nil {
		return r.chat.Encode(e.Messages[c.opening:], r.Template)
	}
	between, err := r.chat.Continue(slices.Clip(e.Messages[c.opening:c.unread]), c.previous, e.Messages[c.unread:], r.Template)
	history := e.Sequences[len(e.Sequences)-1].Tokens
	if reviser, ok := r.chat.(revisingChat); ok {
		history = reviser.Revise(history)
	}
	return slices.Concat(history, between), err
}

// branches reports whether a prompt departs from the present sequence, whose sampled tokens must stay as they are.
func (c *Conversation) branches(prompt []int32) bool {
	if c.previous == nil {
		return false
	}
	tokens := c.episode.Sequences[len(c.episode.Sequences)-1].Tokens
	return len(prompt) < len(tokens) || !slices.Equal(prompt[:len(tokens)], tokens)
}

// reseed comes before each further sequence, or equal positions would repeat their draws.
func (c *Conversation) reseed() { c.seed = deriveSeed(c.seed, uint64(len(c.turns))) }

// record adds a turn that was sampled after prompt.
func (c *Conversation) record(prompt []int32, drawn engine.Completion, version int32) Turn {
	e, r := &c.episode, c.roller
	if c.previous == nil || c.branches(prompt) {
		e.Sequences = append(e.Sequences, Sequence{})
	}
	s := &e.Sequences[len(e.Sequences)-1]
	s.addRead(prompt[len(s.Tokens):])
	s.addSampled(drawn, version)
	c.turns = append(c.turns, span{sequence: len(e.Sequences) - 1, start: len(prompt), end: len(s.Tokens)})
	e.Turns++
	e.PromptTokens = cmp.Or(e.PromptTokens, len(prompt))
	e.TokensRead += len(prompt)
	e.Truncated = drawn.Truncated

	reply := r.chat.Reply(drawn.Tokens)
	turn := Turn{Text: reply.Content, Message: reply, Truncated: drawn.Truncated, PromptTokens: len(prompt), SampledTokens: len(drawn.Tokens)}
	if c.makesCalls && !drawn.Truncated {
		turn.Message, turn.Calls = r.chat.Calls(reply, e.Turns, r.Template)
	}
	e.Messages = append(e.Messages, turn.Message)
	c.unread, c.previous = len(e.Messages), drawn.Tokens
	return turn
}

// Add appends what the model reads before its next turn. Each message is cut to Rollout.MaxToolTokens.
func (c *Conversation) Add(messages ...chat.Message) {
	for _, m := range messages {
		if c.roller.MaxToolTokens > 0 {
			m = m.MapText(c.Cut)
		}
		c.episode.Messages = append(c.episode.Messages, m)
	}
}

// Cut shortens text as Add would, for a result that becomes part of an opening.
func (c *Conversation) Cut(text string) string {
	if c.roller.MaxToolTokens <= 0 {
		return text
	}
	return c.roller.chat.Cut(text, c.roller.MaxToolTokens)
}

// Restart makes the next turn begin a new sequence of the same episode, in which the model reads only opening.
// The episode's Messages hold those of every sequence, one after the other, less any that were added but not read.
func (c *Conversation) Restart(opening []chat.Message) {
	e := &c.episode
	if c.previous == nil {
		c.unread = c.opening
	}
	e.Messages = append(slices.Clip(e.Messages[:c.unread]), opening...)
	c.opening, c.previous = c.unread, nil
	c.reseed()
}

// Untrain takes the loss off a turn that was taken, counted from 0. Later turns still read it.
func (c *Conversation) Untrain(turn int) { c.turns[turn].untrained = true }

// End frees the conversation's memory on the device, and returns its episode without a grade. That is marked
// as truncated if its last turn was, or if the context was full. End may be called again after Untrain.
func (c *Conversation) End() Episode {
	c.freePages()
	e := c.episode
	e.Sequences = slices.Clone(e.Sequences)
	for _, turn := range c.turns {
		if s := &e.Sequences[turn.sequence]; turn.untrained {
			s.untrain(turn.start, turn.end)
		}
	}
	return e
}

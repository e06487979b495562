package grpo

import (
	"bytes"
	"context"
	"encoding/gob"
	"errors"

	"lockstep/internal/team"
	"lockstep/model/chat"
)

// gatherGroups has each rank play its groups, and returns those of all ranks in the order of their places.
func (r Rollout) gatherGroups(ctx context.Context, play func(context.Context) ([]Group, error)) ([]Group, error) {
	shares, err := team.Gather(ctx, r.Team, func(ctx context.Context) (share, error) { return play(ctx) })
	if err != nil {
		return nil, err
	}
	return team.Interleave(shares), nil
}

// share is the groups that one rank played.
type share []Group

type sentGroup struct {
	Problem  int
	Name     string
	Episodes []sentEpisode
}

// sentEpisode spells out what gob would drop or refuse of an episode. Of an error, only the text travels.
type sentEpisode struct {
	Plain              Episode
	Messages           [][]byte // as JSON
	Teacher            [][]float32
	Errors, ToolErrors []string
	Children           []sentEpisode
	ByAgent            bool
}

func (s share) GobEncode() ([]byte, error) {
	var data bytes.Buffer
	err := gob.NewEncoder(&data).Encode(convert(s, func(g Group) sentGroup {
		return sentGroup{g.Problem, g.Name, convert(g.Episodes, sendEpisode)}
	}))
	return data.Bytes(), err
}

func (s *share) GobDecode(data []byte) error {
	var sent []sentGroup
	err := gob.NewDecoder(bytes.NewReader(data)).Decode(&sent)
	*s = convert(sent, func(g sentGroup) Group {
		return Group{Problem: g.Problem, Name: g.Name, Episodes: convert(g.Episodes, sentEpisode.episode), foreign: true}
	})
	return err
}

func sendEpisode(e Episode) sentEpisode {
	sent := sentEpisode{
		Messages: convert(e.Messages, func(m chat.Message) []byte {
			text, _ := m.MarshalJSON() // it cannot fail
			return text
		}),
		Teacher:    convert(e.Sequences, func(s Sequence) []float32 { return s.teacher }),
		Errors:     convert(e.Errors, error.Error),
		ToolErrors: convert(e.ToolErrors, error.Error),
		Children:   convert(e.Children, sendEpisode),
		ByAgent:    e.byAgent,
	}
	e.Messages = convert(e.Messages, func(m chat.Message) chat.Message { return chat.Message{Role: m.Role} })
	e.Errors, e.ToolErrors, e.Children = nil, nil, nil
	sent.Plain = e
	return sent
}

func (s sentEpisode) episode() Episode {
	e := s.Plain
	for i, text := range s.Messages {
		_ = e.Messages[i].UnmarshalJSON(text) // one that no template could have read keeps only its role
	}
	for i, logprobs := range s.Teacher {
		e.Sequences[i].teacher = logprobs
	}
	e.Errors, e.ToolErrors = convert(s.Errors, errors.New), convert(s.ToolErrors, errors.New)
	e.Children, e.byAgent = convert(s.Children, sentEpisode.episode), s.ByAgent
	return e
}

func convert[From, To any](values []From, change func(From) To) (changed []To) {
	for _, value := range values {
		changed = append(changed, change(value))
	}
	return changed
}

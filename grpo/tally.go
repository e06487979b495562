package grpo

import (
	"math"

	"lockstep/engine"
)

// tally is what one rank measured while it trained on its groups of a step. Its fields are exported for gob.
type tally struct {
	Loss              float64 // its part of the mean over the updates
	Data, Rows        int     // of the first pass
	Sampled, Trained  []float32
	FirstRows, Reused int // of the first update
	Divergence        float64
	Referenced        int     // the tokens that Divergence is the sum over
	Gap               float64 // NaN unless it was measured
}

func (m *tally) addReference(b *batch) {
	for datum, logprobs := range b.reference {
		for target, reference := range logprobs {
			divergence, _ := engine.KL(float64(b.sampled[datum][target]), float64(reference), 1)
			m.Divergence += divergence
			m.Referenced++
		}
	}
}

// noteGap records a comparison. One that is not independent proves nothing unless it finds a gap.
func (m *tally) noteGap(gap float64, independent bool) {
	if (independent || gap != 0) && (math.IsNaN(m.Gap) || m.Gap < gap) {
		m.Gap = gap
	}
}

func (m *tally) add(other tally) {
	m.Loss += other.Loss
	m.Data += other.Data
	m.Rows += other.Rows
	m.Sampled = append(m.Sampled, other.Sampled...)
	m.Trained = append(m.Trained, other.Trained...)
	m.FirstRows += other.FirstRows
	m.Reused += other.Reused
	m.Divergence += other.Divergence
	m.Referenced += other.Referenced
	m.noteGap(other.Gap, true)
}

// addUp fills in what all ranks measured.
func (s *Step) addUp(tallies []tally, o Objective) {
	m := tallies[0]
	for _, other := range tallies[1:] {
		m.add(other)
	}
	s.Loss, s.Data, s.Rows, s.LogprobGap = m.Loss, m.Data, m.Rows, m.Gap
	s.Reused = float64(m.Reused) / float64(max(m.FirstRows, 1))
	s.KL = m.Divergence / float64(m.Referenced)
	s.Drift = measureDrift(m.Sampled, m.Trained, o)
}

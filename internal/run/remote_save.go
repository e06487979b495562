package run

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"lockstep/internal/jsonfile"
	"lockstep/internal/staging"
	"lockstep/internal/tinker/client"
	"lockstep/lora"
)

// originFile lies beside an adapter that a service trained.
const originFile = "remote.json"

// originVersion changes when an older program would misread that file.
const originVersion = 1

// origin says where the service keeps an adapter and its optimizer.
type origin struct {
	Version int    `json:"version"`
	URL     string `json:"url"` // for the reader; a service may move
	client.Saved
	Digest string `json:"adapter_digest"` // tells whether the adapter beside it is still that one
	// Rank and Alpha are the service's, if the adapter beside it holds the same change at a higher rank.
	Rank  int     `json:"rank,omitempty"`
	Alpha float64 `json:"alpha,omitempty"`
}

// layoutOnService returns the layout with which a service goes on training the adapter in dir.
func layoutOnService(dir string, sites []lora.Site, stored *lora.Layout) (*lora.Layout, error) {
	from, _ := readOrigin(dir) // serviceCheck reports what is wrong with it
	if from.Rank == 0 {
		return stored, nil
	}
	config := stored.Config
	config.Rank, config.Alpha = from.Rank, from.Alpha
	return lora.NewLayout(sites, config)
}

func readOrigin(dir string) (o origin, err error) {
	path := filepath.Join(dir, originFile)
	err = jsonfile.ReadSmall(path, &o)
	if o.Version > originVersion {
		err = fmt.Errorf("%s has version %d, but this lockstep reads up to version %d: use the lockstep that wrote it, or a newer one",
			path, o.Version, originVersion)
	}
	return o, err
}

// writeAdapter stores a PEFT folder, with its origin if it has one.
func writeAdapter(dir, base string, w *lora.Weights, o *origin) error {
	if o == nil {
		return w.Write(dir, base)
	}
	text, err := jsonfile.Encode(o)
	if err != nil {
		return err
	}
	return staging.Folder(dir, func(temporary string) error {
		return errors.Join(w.Write(temporary, base), os.WriteFile(filepath.Join(temporary, originFile), text, 0o666))
	})
}

type remoteTrainer struct {
	*client.Trainer
	engine *remoteEngine
	first  int
	latest *remoteState
	// checkpoints has, by step, only what this process saved: a copy of the run's folder may need the rest.
	checkpoints map[int]client.Saved
}

func (t *remoteTrainer) startedAt() int { return t.first }

func (t *remoteTrainer) state(ctx context.Context, updates int) (trainerState, error) {
	if t.Updates() != updates {
		return nil, errMidStep
	}
	if t.latest != nil && t.latest.origin.Updates == updates {
		return t.latest, nil
	}
	saved, err := t.Save(ctx)
	if err != nil {
		return nil, err
	}
	j := t.engine.job
	weights, err := t.engine.client.Download(ctx, saved, j.model.Sites(), j.layout.Parameters())
	if err != nil {
		return nil, err
	}
	from := origin{Version: originVersion, URL: j.Config.Engine.URL, Saved: saved, Digest: adapterDigest(weights)}
	switch got, want := weights.Layout, j.layout; {
	case got.Holds(want) && got.Config.Rank != want.Config.Rank:
		from.Rank, from.Alpha = want.Config.Rank, want.Config.Alpha
	case !got.Holds(want) && t.latest == nil:
		j.console.Printf("warning: the service has not followed model.qlora_rank, qlora_alpha or lora_targets: "+
			"it trains rank %d with alpha %g on %s", got.Config.Rank, got.Config.Alpha, strings.Join(got.Config.Targets, ", "))
	}
	t.latest = &remoteState{t, weights, from}
	return t.latest, nil
}

func (t *remoteTrainer) prune(ctx context.Context, left []int) error {
	for step, saved := range t.checkpoints {
		if slices.Contains(left, step) {
			continue
		}
		delete(t.checkpoints, step)
		// Steps without an update between them share what was saved.
		if slices.Contains(slices.Collect(maps.Values(t.checkpoints)), saved) {
			continue
		}
		if err := t.engine.client.Delete(ctx, saved); err != nil {
			return err
		}
	}
	return nil
}

func (t *remoteTrainer) close() { t.Close() }

// remoteState is a downloaded adapter. Its optimizer stays on the service.
type remoteState struct {
	trainer *remoteTrainer
	weights *lora.Weights
	origin  origin
}

func (s *remoteState) writeCheckpoint(dir, base string, step int) error {
	s.trainer.checkpoints[step] = s.origin.Saved
	return s.writeAdapter(dir, base)
}

func (s *remoteState) writeAdapter(dir, base string) error {
	return writeAdapter(dir, base, s.weights, &s.origin)
}

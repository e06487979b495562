package run

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"slices"
	"strings"

	"lockstep/engine"
	"lockstep/internal/project"
	"lockstep/internal/team"
)

// compareWeightsEvery is in optimizer steps. A comparison copies the adapter to the host.
const compareWeightsEvery = 20

// localSettings may differ between ranks: they describe a machine, only rank 0 uses them, or a digest stands for them.
var localSettings = []string{
	"project_name", "engine.device", "engine.memory", "engine.threads", "sandbox", "wandb", "platoon.folder", "platoon.start_from",
	"data.train_file", "data.eval_file", "rollout.mcp_url",
	"model.path", "model.adapter", "model.name", "teacher.path", "teacher.adapter",
}

// rankInputs is what a rank is about to work with.
type rankInputs struct {
	Config  []byte // as JSON
	Digests digests
	Packing engine.Packing
	Notices []string // which may be of its machine, such as a key that is not set
}

// compareRanks refuses ranks that would not do the same job. Only rank 0 judges.
func (j *Job) compareRanks(ctx context.Context, h hardware, models func() (digests, error)) error {
	if j.team == nil {
		return nil
	}
	all, err := team.Gather(ctx, j.team, func(context.Context) (rankInputs, error) { return j.rankInputs(h, models) })
	if err != nil || !j.team.Leads() {
		return err
	}
	for rank, theirs := range all {
		j.relayNotices(rank, theirs.Notices)
		differences, err := j.rankDifferences(all[0], theirs)
		if err != nil {
			return err
		}
		if len(differences) > 0 {
			return fmt.Errorf("rank %d does not have rank 0's job; give all ranks the same command and files:\n  %s", rank, strings.Join(differences, "\n  "))
		}
	}
	if rank := slices.IndexFunc(all, func(r rankInputs) bool { return r.Packing != h.packing }); rank >= 0 && j.trains() {
		j.console.Printf("warning: rank %d has room for other micro-batches than rank 0, so a resumed run may not repeat this one's bits; "+
			"set engine.memory to what every rank can spare", rank)
	}
	return nil
}

// relayNotices shows those of a rank that no earlier rank had.
func (j *Job) relayNotices(rank int, notices []string) {
	for _, notice := range notices {
		if !j.said[notice] {
			j.console.Printf("notice: rank %d: %s", rank, notice)
			j.said[notice] = true
		}
	}
}

func (j *Job) rankInputs(h hardware, models func() (digests, error)) (rankInputs, error) {
	config, configErr := json.Marshal(j.Config)
	flags, flagsErr := json.Marshal(j.eval)
	program, programErr := programDigest()
	code, codeErr := j.codeDigests()
	weights, weightsErr := models()
	d := digests{"build of lockstep": program, "set of rows": j.dataDigest(), "choice of eval's flags": string(flags)}
	for _, rows := range j.periodic {
		d["set of rows"] += fmt.Sprintf("%x", rows.digest)
	}
	maps.Copy(d, code)
	maps.Copy(d, weights)
	return rankInputs{config, d, h.packing, slices.Sorted(maps.Keys(j.said))}, errors.Join(configErr, flagsErr, programErr, codeErr, weightsErr)
}

func (j *Job) rankDifferences(mine, theirs rankInputs) (differences []string, err error) {
	for _, name := range mine.Digests.differing(theirs.Digests) {
		differences = append(differences, "it has another "+name)
	}
	var here, there project.Config
	if err := errors.Join(json.Unmarshal(mine.Config, &here), json.Unmarshal(theirs.Config, &there)); err != nil {
		return nil, err
	}
	changes, err := there.Changes(here)
	for _, c := range changes {
		if !covers(localSettings, c.Key) {
			differences = append(differences, fmt.Sprintf("its %s is %s, not %s", j.key(c.Key), cmp.Or(c.New, "null"), cmp.Or(c.Old, "null")))
		}
	}
	return differences, err
}

func programDigest() (string, error) {
	path, err := os.Executable()
	if err != nil {
		return "", err
	}
	file, err := os.Open(path)
	if err != nil {
		return "", err
	}
	sum := sha256.New()
	_, err = io.Copy(sum, file)
	return fmt.Sprintf("%x", sum.Sum(nil)), errors.Join(err, file.Close())
}

// compareWeights fails on all ranks unless their adapters are equal.
func (t *localTrainer) compareWeights(ctx context.Context) error {
	all, err := team.Gather(ctx, t.team, func(ctx context.Context) (string, error) {
		weights, err := t.trainer.Weights(ctx)
		if err != nil {
			return "", err
		}
		return adapterDigest(weights), nil
	})
	if rank := slices.IndexFunc(all, func(digest string) bool { return digest != all[0] }); rank >= 0 {
		return fmt.Errorf("the weights of rank %d have parted from those of rank 0, so a device or a link is faulty: run `lockstep doctor` on both", rank)
	}
	return err
}

package server

import (
	"cmp"
	"crypto/rand"
	"crypto/sha256"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"time"

	"lockstep/internal/tinker/store"
)

type restRun struct {
	ID                    string            `json:"training_run_id"`
	BaseModel             string            `json:"base_model"`
	Owner                 string            `json:"model_owner"`
	IsLoRA                bool              `json:"is_lora"`
	Rank                  int               `json:"lora_rank"`
	LastRequest           time.Time         `json:"last_request_time"`
	LastCheckpoint        *restCheckpoint   `json:"last_checkpoint,omitempty"`
	LastSamplerCheckpoint *restCheckpoint   `json:"last_sampler_checkpoint,omitempty"`
	Metadata              map[string]string `json:"user_metadata,omitempty"`
}

type restCheckpoint struct {
	ID        string            `json:"checkpoint_id"`
	Type      string            `json:"checkpoint_type"`
	Time      time.Time         `json:"time"`
	Path      string            `json:"tinker_path"`
	Size      int64             `json:"size_bytes"`
	Public    bool              `json:"public"`
	Metadata  map[string]string `json:"user_metadata,omitempty"`
	Expires   time.Time         `json:"expires_at,omitzero"`
	BaseModel string            `json:"base_model"`
}

func restCheckpointType(kind store.Kind) string {
	switch kind {
	case store.Training:
		return "training"
	case store.Sampler:
		return "sampler"
	}
	return "external"
}

func (a *restAPI) checkpointOf(c store.Checkpoint) restCheckpoint {
	return restCheckpoint{
		ID: c.Path.ID(), Type: restCheckpointType(c.Path.Kind), Time: c.Time, Path: c.Path.String(), Size: c.Size,
		Public: c.Public, Metadata: c.Metadata, Expires: c.Expires, BaseModel: a.store.Model(),
	}
}

// checkpointsByRun returns an owner's checkpoints, the newest of each run first.
func (a *restAPI) checkpointsByRun(owner string) map[string][]store.Checkpoint {
	byRun := map[string][]store.Checkpoint{}
	for _, c := range a.store.Checkpoints(owner) {
		byRun[c.Path.Run] = append(byRun[c.Path.Run], c)
	}
	return byRun
}

func (a *restAPI) runOf(run store.Run, checkpoints []store.Checkpoint) restRun {
	last := func(kind store.Kind) *restCheckpoint {
		i := slices.IndexFunc(checkpoints, func(c store.Checkpoint) bool { return c.Path.Kind == kind })
		if i < 0 {
			return nil
		}
		return new(a.checkpointOf(checkpoints[i]))
	}
	return restRun{
		ID: run.ID, BaseModel: a.store.Model(), Owner: run.Owner, IsLoRA: true, Rank: run.Rank, LastRequest: run.LastRequest,
		LastCheckpoint: last(store.Training), LastSamplerCheckpoint: last(store.Sampler), Metadata: run.Metadata,
	}
}

func (a *restAPI) listRuns(r request) (any, error) {
	runs := a.store.Runs(r.owner)
	if project := r.URL.Query().Get("project_id"); project != "" {
		runs = slices.DeleteFunc(runs, func(run store.Run) bool { return a.store.Project(run) != project })
	}
	page, cursor, err := restPage(r, runs, 20)
	checkpoints := a.checkpointsByRun(r.owner)
	list := restList(page, func(run store.Run) restRun { return a.runOf(run, checkpoints[run.ID]) })
	return map[string]any{"training_runs": list, "cursor": cursor}, err
}

func (a *restAPI) getRun(r request) (any, error) {
	run, err := a.store.Run(r.owner, r.PathValue("run"))
	return a.runOf(run, a.checkpointsByRun(r.owner)[run.ID]), err
}

func (a *restAPI) listRunCheckpoints(r request) (any, error) {
	run, err := a.store.Run(r.owner, r.PathValue("run"))
	return map[string]any{"checkpoints": restList(a.checkpointsByRun(r.owner)[run.ID], a.checkpointOf)}, err
}

func (a *restAPI) listCheckpoints(r request) (any, error) {
	page, cursor, err := restPage(r, a.store.Checkpoints(r.owner), 100)
	return map[string]any{"checkpoints": restList(page, a.checkpointOf), "cursor": cursor}, err
}

// restPath returns the checkpoint that a route names. It is only ever looked up, so it needs no check.
func restPath(r request) store.Path {
	return store.Path{Run: r.PathValue("run"), Kind: store.Kind(r.PathValue("kind")), Name: r.PathValue("name")}
}

func (a *restAPI) deleteCheckpoint(r request) (any, error) {
	return struct{}{}, a.store.Delete(r.owner, restPath(r))
}

func (a *restAPI) publish(r request) (any, error) {
	return struct{}{}, a.store.Publish(r.owner, restPath(r), r.Method == http.MethodPost)
}

func (a *restAPI) setTTL(r request) (any, error) {
	var body struct {
		Seconds *int64 `json:"ttl_seconds"`
	}
	if err := r.decode(&body); err != nil {
		return nil, err
	}
	ttl, err := store.TTL(body.Seconds)
	if err != nil {
		return nil, err
	}
	return struct{}{}, a.store.SetTTL(r.owner, restPath(r), ttl)
}

func (a *restAPI) weightsInfo(r request) (any, error) {
	var body struct {
		Path string `json:"tinker_path"`
	}
	if err := r.decode(&body); err != nil {
		return nil, err
	}
	path, err := store.ParsePath(body.Path)
	if err != nil {
		return nil, err
	}
	c, err := a.store.Checkpoint(r.owner, path)
	return map[string]any{
		"base_model": a.store.Model(), "is_lora": true, "lora_rank": c.Rank,
		"train_attn": c.Attention, "train_mlp": c.MLP, "train_unembed": c.Head,
	}, err
}

type restCopyRequest struct {
	Source  string `json:"source_path"`
	Project string `json:"destination_project_id"`
	Session string `json:"session_id"`
	TTL     *int64 `json:"ttl_seconds"`
}

func (a *restAPI) copyWeights(r request) (any, error) {
	var body restCopyRequest
	if err := r.decode(&body); err != nil {
		return nil, err
	}
	path, pathErr := store.ParsePath(body.Source)
	ttl, ttlErr := store.TTL(body.TTL)
	if err := cmp.Or(pathErr, ttlErr); err != nil {
		return nil, err
	}
	if body.Session != "" {
		if _, err := a.store.Session(r.owner, body.Session); err != nil {
			return nil, err
		}
	}
	// A retry gets the same id, and so finds the first copy.
	key := cmp.Or(r.Header.Get("X-Idempotency-Key"), rand.Text())
	sum := sha256.Sum256(fmt.Appendf(nil, "%s %s %q", a.store.Alias(r.owner), path, key))
	run := store.Run{ID: fmt.Sprintf("copy-%x:train:0", sum[:16]), Session: body.Session, Project: body.Project}
	c, err := a.store.Copy(r.owner, path, run, ttl)
	if errors.Is(err, store.ErrExists) {
		c, err = a.store.Checkpoint(r.owner, store.Path{Run: run.ID, Kind: path.Kind, Name: path.Name})
	}
	return map[string]string{"tinker_path": c.Path.String()}, err
}

package server

import (
	"net/http"
	"slices"

	"lockstep/internal/tinker/store"
	"lockstep/internal/tinker/wire"
)

func (a *restAPI) listSessions(r request) (any, error) {
	page, _, err := restPage(r, a.store.Sessions(r.owner), 20)
	return map[string]any{"sessions": restList(page, func(s store.Session) string { return s.ID })}, err
}

func (a *restAPI) getSession(r request) (any, error) {
	session, err := a.store.Session(r.owner, r.PathValue("id"))
	if err != nil {
		return nil, err
	}
	runs := slices.DeleteFunc(a.store.Runs(r.owner), func(run store.Run) bool { return run.Session != session.ID })
	slices.Reverse(runs)
	samplers, _ := a.live.sessionSamplers(r.owner, session.ID)
	return struct {
		Runs        []string          `json:"training_run_ids"`
		Samplers    []string          `json:"sampler_ids"`
		Metadata    map[string]string `json:"user_metadata,omitempty"`
		DisplayName string            `json:"display_name,omitempty"`
	}{
		restList(runs, func(run store.Run) string { return run.ID }), append([]string{}, samplers...), session.Metadata, session.DisplayName,
	}, nil
}

func (a *restAPI) setProject(r request) (any, error) {
	var body struct {
		Project string `json:"project_id"`
	}
	if err := r.decode(&body); err != nil {
		return nil, err
	}
	return struct{}{}, a.store.UpdateSession(r.owner, r.PathValue("id"), func(s *store.Session) { s.Project = body.Project })
}

func (a *restAPI) getSampler(r request) (any, error) {
	id := r.PathValue("id")
	path, found := a.live.samplerPath(r.owner, id)
	if !found {
		return nil, refuse(http.StatusNotFound, "the sampler %.220q was not found: it ends with its session", id)
	}
	return wire.SamplerInfo{SamplerID: id, SamplerSource: wire.SamplerSource{BaseModel: a.store.Model(), ModelPath: path}}, nil
}

package openai

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
)

const modelPath = "/v1/models/"

type modelCard struct {
	ID          string `json:"id"`
	Object      string `json:"object"`
	Created     int64  `json:"created"`
	OwnedBy     string `json:"owned_by"`
	MaxModelLen int    `json:"max_model_len"` // vLLM's name for the context, which clients look for
}

func (h *Handler) card(name string) modelCard {
	return modelCard{ID: name, Object: "model", Created: h.started, OwnedBy: "lockstep", MaxModelLen: h.options.Context}
}

func (h *Handler) listModels(out *writer, r *http.Request) error {
	names, err := h.options.Models.Names(r.Context())
	if err != nil {
		return err
	}
	cards := make([]modelCard, len(names))
	for i, name := range names {
		cards[i] = h.card(name)
	}
	return out.whole(http.StatusOK, map[string]any{"object": "list", "data": cards})
}

func (h *Handler) showModel(out *writer, r *http.Request) error {
	name := strings.TrimPrefix(r.URL.Path, modelPath)
	names, err := h.options.Models.Names(r.Context())
	if err != nil {
		return err
	}
	if !slices.Contains(names, name) { // opening may read weights, which a listed model is spared
		_, release, err := h.open(r.Context(), name)
		if err != nil {
			return err
		}
		release()
	}
	return out.whole(http.StatusOK, h.card(name))
}

func (h *Handler) open(ctx context.Context, name string) (Sampler, func(), error) {
	s, release, err := h.options.Models.Open(ctx, name)
	if errors.Is(err, ErrNoModel) {
		err = &failure{status: http.StatusNotFound, param: "model", code: "model_not_found",
			message: fmt.Sprintf("there is no model %.200q: GET /v1/models lists those that you can use", name)}
	}
	return s, release, err
}

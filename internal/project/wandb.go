package project

import (
	"cmp"
	"slices"
	"strings"
	"time"

	"go.yaml.in/yaml/v3"

	"lockstep/internal/credentials"
)

// The values of wandb.mode.
const (
	WandBOnline   = "online"
	WandBOffline  = "offline"
	WandBDisabled = "disabled"
)

// WandB says where a run is logged in Weights & Biases. It is zero for a file that has no such section.
type WandB struct {
	Mode    string   `json:"mode"`
	Project string   `json:"project"`
	Entity  string   `json:"entity"`
	Name    string   `json:"name"`
	Group   string   `json:"group"`
	Tags    []string `json:"tags"`
	Notes   string   `json:"notes"`
	BaseURL string   `json:"base_url"`
	APIKey  string   `json:"-"`
	RunID   string   `json:"resume_run_id"` // "" means the id of our run

	FinishTimeout time.Duration `json:"finish_timeout_ns"` // the longest wait when the run ends
}

func wandbKeys() []string {
	return under("wandb", "mode project entity name group tags notes base_url api_key resume_run_id finish_timeout")
}

// wandbRenames covers the keys of a dialect's section that have our names.
func wandbRenames(section, names string) (renames []rename) {
	for name := range strings.FieldsSeq(names) {
		renames = append(renames, rename{section + "." + name, "wandb." + name, ""})
	}
	return renames
}

func (s *settings) wandb(models int) WandB {
	w := WandB{Mode: WandBOnline, FinishTimeout: 30 * time.Second}
	s.choice("wandb.mode", &w.Mode, WandBOnline, WandBOffline, WandBDisabled)
	s.text("wandb.project", &w.Project)
	s.text("wandb.entity", &w.Entity)
	s.text("wandb.name", &w.Name)
	s.text("wandb.group", &w.Group)
	s.text("wandb.notes", &w.Notes)
	w.Tags = s.tags("wandb.tags")
	s.seconds("wandb.finish_timeout", &w.FinishTimeout)
	if s.text("wandb.resume_run_id", &w.RunID); strings.ContainsAny(w.RunID, `/\#?%:;,'`) {
		s.fail("wandb.resume_run_id", "must be the id alone, which is the last part of the run's address")
	} else if w.RunID != "" && models > 1 {
		s.fail("wandb.resume_run_id", "names one run, but model.path lists %d models: keep one", models)
	}
	if s.text("wandb.api_key", &w.APIKey); strings.Contains(w.APIKey, "${") {
		w.APIKey = ""
		s.notice("wandb.api_key", "is not used, as no ${...} is filled in there: set WANDB_API_KEY, or use `lockstep login wandb`")
	}
	if text, ok := s.scalar("wandb.base_url"); ok {
		var err error
		if w.BaseURL, err = credentials.Address(text); err != nil {
			s.fail("wandb.base_url", "%v", err)
		}
	}
	if !slices.ContainsFunc(wandbKeys(), s.filled) {
		return WandB{}
	}
	return w
}

// tags reads a list, which a single value may also write as a,b. A tag may hold spaces.
func (s *settings) tags(key string) []string {
	tags := s.texts(key)
	if len(tags) != 1 || s.node(key).Kind != yaml.ScalarNode {
		return tags
	}
	tags = strings.Split(tags[0], ",")
	for i, tag := range tags {
		tags[i] = strings.TrimSpace(tag)
	}
	return slices.DeleteFunc(tags, func(tag string) bool { return tag == "" })
}

// tinkerWandB honours stats.wandb.enabled, which Platoon's READMEs show although it has no such key.
func (s *settings) tinkerWandB() {
	const key = "stats.wandb.enabled"
	enabled := true
	if s.flag(key, &enabled); !enabled {
		s.set("wandb.mode", entry{node: textNode(WandBDisabled)})
	} else if s.filled(key) {
		s.adopt(rename{"", "wandb.mode", WandBOnline})
	}
}

// nameAfter fills in the defaults of both of Platoon's back ends.
func (w *WandB) nameAfter(experiment, trial string) {
	if w.Mode != "" {
		w.Project, w.Name, w.Group = cmp.Or(w.Project, experiment), cmp.Or(w.Name, trial), cmp.Or(w.Group, experiment+"_"+trial)
	}
}

// arealWandB keeps AReaL's default, which is to log nothing until a mode is chosen.
func (s *settings) arealWandB() {
	if slices.ContainsFunc(wandbKeys(), s.filled) {
		s.adopt(rename{"", "wandb.mode", WandBDisabled})
	}
}

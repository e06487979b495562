package codegrep

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"regexp"
	"strings"

	"lockstep/agent"
	"lockstep/internal/envs"
)

// change is a task. Without a commit, it is one in the generated repository.
type change struct {
	ID          string   `json:"instance_id"`
	Repo        string   `json:"repo,omitempty"`
	Commit      string   `json:"base_commit,omitempty"`
	Description string   `json:"-"`
	Files       []string `json:"target"`
}

func (c change) task() (agent.Task, error) {
	misc, err := json.Marshal(c)
	return agent.Task{ID: c.ID, Goal: c.Description, MaxSteps: maxSteps, Misc: misc}, err
}

// row holds Platoon's columns, which stand at the top of a record or in its misc.
type row struct {
	ID        any    `json:"instance_id"`
	Repo      string `json:"repo"`
	Commit    string `json:"base_commit"`
	Statement string `json:"problem_statement"`
	Target    any    `json:"target"`
}

var (
	repoName = regexp.MustCompile(`^\w[\w.-]{0,99}(/\.?\w[\w.-]{0,99})?$`)
	commitID = regexp.MustCompile(`^[0-9a-fA-F]{7,64}$`)
)

func (p *plugin) ReadTask(record json.RawMessage) (agent.Task, error) {
	given, err := envs.ReadTask(record)
	if err != nil {
		return given, err
	}
	var r row
	if err := json.Unmarshal(record, &r); err != nil {
		return given, errors.New("repo, base_commit and problem_statement must be strings")
	}
	if err := envs.ReadMisc(given, &r); err != nil {
		return given, err
	}
	c, err := p.readChange(r)
	if err != nil {
		return given, err
	}
	if c.Description = strings.TrimSpace(cmp.Or(given.Goal, r.Statement)); c.Description == "" {
		return given, errors.New("problem_statement is missing: describe the change")
	}
	if p.inClones(c) && p.CloneFrom == "" {
		if _, err := p.clones.find(c.Repo); err != nil {
			return given, err
		}
	}
	c.ID = cmp.Or(given.ID, c.ID)
	t, err := c.task()
	t.MaxSteps = cmp.Or(given.MaxSteps, t.MaxSteps)
	return t, err
}

func (p *plugin) readChange(r row) (change, error) {
	c := change{Repo: r.Repo, Commit: r.Commit}
	if r.ID != nil {
		id, _ := json.Marshal(r.ID) // it was JSON
		if json.Unmarshal(id, &c.ID) != nil {
			c.ID = string(id)
		}
	}
	inGit := c.Repo != "" || c.Commit != "" || p.Repo != "" || p.Repos != ""
	switch {
	case c.Repo != "" && !repoName.MatchString(c.Repo):
		return c, fmt.Errorf("repo is %.120q: write it as owner/name", c.Repo)
	case inGit && !commitID.MatchString(c.Commit):
		return c, fmt.Errorf("base_commit is %.120q: give the commit's hash, of 7 to 64 hex digits", c.Commit)
	case inGit && p.Repo == "" && !p.inClones(c):
		return c, errors.New("the row's repository is not known: give it a repo and set env.options.repos to the folder of clones, or set env.options.repo")
	}
	var err error
	if c.Files, err = targetFiles(r.Target); err != nil {
		return c, err
	}
	for _, path := range c.Files {
		if !fs.ValidPath(path) || path == "." {
			return c, fmt.Errorf("target has %.120q: give a path from the repository's top, such as src/main.py", path)
		}
		if _, found := p.generated.tree.find(path); !inGit && !found {
			return c, fmt.Errorf("the generated repository has no %.120q: give the row a repo and a base_commit", path)
		}
	}
	return c, nil
}

// targetFiles reads a list, or the Python literal of one, whose entries are paths or lists that start with one.
func targetFiles(target any) ([]string, error) {
	if text, isText := target.(string); isText {
		var err error
		if target, err = parseLiteral(text); err != nil {
			return nil, fmt.Errorf("target must be a list, such as ['src/main.py']: %w", err)
		}
	}
	files, ok := pathsIn(target)
	if !ok || len(files) == 0 {
		return nil, errors.New("target must be a list of one or more paths, or of lists that each start with a path")
	}
	return files, nil
}

package project

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"unicode"

	"go.yaml.in/yaml/v3"
)

// evalKey returns the prefix of the keys of one entry of evals.
func evalKey(index int) string { return "evals." + strconv.Itoa(index) }

// evals reads the list of that name, and trainer.eval_step as one more entry.
func (s *settings) evals(c Config, dir string) []Eval {
	if s.filled("evals") && s.node("evals").Kind != yaml.SequenceNode {
		s.fail("evals", "is a list: start each entry with a dash, like `- step: 50`, or write evals.0.step=50")
	}
	var evals []Eval
	for i := 0; i < maxEvals && s.has(evalKey(i)); i++ {
		if s.node(evalKey(i)) == nil && !s.hasInside(evalKey(i)) {
			continue
		}
		if s.isMisshapen(evalKey(i)) {
			s.fail(evalKey(i), "must hold keys, like `- step: 50`")
			continue
		}
		e := s.eval(evalKey(i), c, dir)
		if key := evalKey(i) + ".name"; !s.filled(key) {
			e.Name = freeName(e.Name, evals)
		} else if freeName(e.Name, evals) != e.Name {
			s.fail(key, "gives %.60q, which an earlier entry has: choose another", e.Name)
		}
		evals = append(evals, e)
	}
	step := -1
	if s.integer("trainer.eval_step", &step, -1); step >= 0 {
		e := Eval{Name: freeName("eval", evals), Step: cmp.Or(step, EachEpoch)}
		if c.DatasetType == RL {
			e.Passes = DefaultPasses()[:1]
		}
		evals = append(evals, e)
	}
	return evals
}

// DefaultPasses returns each pass@k that evals can name, at its usual temperature.
func DefaultPasses() []Pass { return []Pass{{1, 0.2}, {4, 0.6}, {8, 0.8}} }

func (s *settings) eval(key string, c Config, dir string) Eval {
	var e Eval
	var id string
	s.text(key+".eval_id", &id)
	s.text(key+".name", &e.Name)
	e.Name = metricName(cmp.Or(e.Name, fmt.Sprintf("%.8s", id), "eval"))
	s.require(key+".step", "50")
	s.integer(key+".step", &e.Step, 1)
	s.text(key+".file", &e.File)
	e.File = inProject(dir, e.File)
	s.integer(key+".max_rows", &e.MaxRows, 1)
	s.integer(key+".max_steps", &e.MaxSteps, 1)
	s.seconds(key+".step_timeout", &e.StepTimeout)
	s.seconds(key+".rollout_timeout", &e.Timeout)
	s.integer(key+".max_open_groups", &e.MaxOpenGroups, 1)
	passes := s.passes(key)
	if c.DatasetType == RL {
		e.Passes = passes
		if len(passes) == 0 {
			s.fail(key+".pass1", "is false, and so are pass4 and pass8: turn one on")
		}
	}
	return e
}

func (s *settings) passes(key string) []Pass {
	var passes []Pass
	for _, pass := range DefaultPasses() {
		name, on := key+".pass"+strconv.Itoa(pass.K), pass.K == 1
		s.flag(name, &on)
		s.number(name+"_temp", &pass.Temperature, temperatures())
		if on {
			passes = append(passes, pass)
		} else if s.filled(name + "_temp") {
			s.unused = append(s.unused, name+"_temp")
		}
	}
	return passes
}

// metricName makes a name safe in a metric's key and in a file's name.
func metricName(name string) string {
	return strings.Map(func(r rune) rune {
		if unicode.IsLetter(r) || unicode.IsDigit(r) || strings.ContainsRune("_-.", r) {
			return r
		}
		return '_'
	}, name)
}

// freeName numbers a name if one of the evals has it.
func freeName(name string, evals []Eval) string {
	free := name
	for i := 2; slices.ContainsFunc(evals, func(e Eval) bool { return e.Name == free }); i++ {
		free = name + "_" + strconv.Itoa(i)
	}
	return free
}

// EvalRows returns the rows that one of Config.Evals measures.
func (p *Project) EvalRows(e Eval) *Rows {
	rows := p.Train
	switch {
	case e.File != "":
		rows = p.rowsOf(e.File)
	case p.Eval.Len() > 0:
		rows = p.Eval
	}
	if e.MaxRows > 0 {
		rows = rows.First(e.MaxRows)
	}
	return rows
}

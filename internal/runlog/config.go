package runlog

import (
	"fmt"
	"strconv"
	"strings"
	"time"
)

// Config returns the run's settings under dotted keys, with the names and units of config.yml.
func (r *Run) Config() map[string]any {
	flat := map[string]any{}
	for key, value := range r.config {
		addSetting(flat, key, value)
	}
	joinReasoning(flat)
	return flat
}

// joinReasoning gives back the one setting that run.json stores as two.
func joinReasoning(flat map[string]any) {
	const thinking, effort, mode = "rollout.enable_thinking", "rollout.reasoning_effort", "rollout.reasoning_mode"
	switch on, stored := flat[thinking]; {
	case on == true:
		flat[mode] = flat[effort]
	case on == false:
		flat[mode] = "disabled"
	case stored:
		flat[mode] = nil
	}
	delete(flat, thinking)
	delete(flat, effort)
}

func addSetting(flat map[string]any, key string, value any) {
	section, _ := value.(map[string]any)
	list, _ := value.([]any)
	switch {
	case len(section) > 0:
		for name, inner := range section {
			addSetting(flat, key+"."+name, inner)
		}
	case len(list) > 0 && key == "evals":
		for i, eval := range list {
			addSetting(flat, key+"."+strconv.Itoa(i), eval)
		}
	case strings.HasPrefix(key, "evals.") && strings.HasSuffix(key, ".passes"):
		for _, item := range list {
			pass, _ := item.(map[string]any)
			name := fmt.Sprint(strings.TrimSuffix(key, "passes"), "pass", pass["k"])
			flat[name], flat[name+"_temp"] = true, pass["temperature"]
		}
	default:
		key, value = asWritten(key, value)
		flat[key] = value
	}
}

// asWritten undoes the units in which run.json stores a setting.
func asWritten(key string, value any) (string, any) {
	number, isNumber := value.(float64)
	name, isDuration := strings.CutSuffix(key, "_ns")
	switch {
	case !isNumber || strings.HasPrefix(key, "env.options."): // those are the environment's own
		return key, value
	case isDuration:
		return name, time.Duration(number).Seconds()
	case key == "trainer.save_step" && number == 0:
		return key, "at the end" // the file's 0 means each epoch
	case number < 0 && (key == "trainer.save_step" || strings.HasPrefix(key, "evals.") && strings.HasSuffix(key, ".step")):
		return key, fmt.Sprintf("every %g epoch(s)", -number)
	case strings.HasSuffix(key, ".memory") && number > 0:
		return key, size(int64(number))
	}
	return key, value
}

// size uses the largest unit that is exact, so that two sizes which differ never look alike.
func size(bytes int64) any {
	for _, unit := range []struct {
		name  string
		bytes int64
	}{{"GiB", 1 << 30}, {"GB", 1e9}, {"MiB", 1 << 20}, {"MB", 1e6}} {
		if bytes%unit.bytes == 0 {
			return strconv.FormatInt(bytes/unit.bytes, 10) + unit.name
		}
	}
	return bytes
}

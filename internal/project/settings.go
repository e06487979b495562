package project

import (
	"cmp"
	"fmt"
	"math"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"go.yaml.in/yaml/v3"
)

// settings holds the keys as they were written. Asking for a key is what makes it a valid one, and
// the key's type decides how its text is read, so 1e-5 and "1e-5" are the same. Each reader leaves
// its destination alone when the key is unset or wrong.
type settings struct {
	file     string
	entries  map[string]entry
	order    []string        // the keys as written
	known    map[string]bool // the keys that were asked for
	problems *Problems
	unused   []string // temperatures of a pass@k that is off
	sections []string // the keys that hold other keys

	dialect     *dialect          // nil for a file of our own, which has no use for the rest
	names       map[string]string // for one of our keys, the dialect's key that stands for it
	written     []string          // order, before any key was copied
	unresolved  []string          // keys whose references were reported
	idle        []string          // keys that other settings leave without effect
	unsupported []string          // keys that cannot be honoured beside another
	notices     []string
}

func (s *settings) isSection(key string) bool { return slices.Contains(s.sections, key) }

type entry struct {
	node     *yaml.Node
	position string
	turn     int // 0 in the file, and from 1 for the overrides in their order
}

// fail reports a problem whose message starts with the key.
func (s *settings) fail(key, format string, args ...any) {
	if slices.Contains(s.unresolved, s.name(key)) { // that it has no value is no second problem
		return
	}
	s.problems.Add(s.position(key), fmt.Errorf("%s %s", s.name(key), fmt.Sprintf(format, args...)))
}

// position places a missing key at its section, or else at the file.
func (s *settings) position(key string) string {
	key = s.name(key)
	return cmp.Or(s.entries[key].position, s.entries[sectionOf(key)].position, s.file)
}

// node returns nil for a key that is absent or null.
func (s *settings) node(key string) *yaml.Node {
	s.known[key] = true
	e, exists := s.entries[key]
	if !exists || isNull(e.node) || strings.EqualFold(e.node.Value, "none") && !defaultIsSomething(key) {
		return nil
	}
	return e.node
}

// defaultIsSomething lists the keys for which the word none cannot stand for null. With grad_clip: none
// nobody means the default, and for some of them none is a value.
func defaultIsSomething(key string) bool {
	switch key {
	case "algorithm.loss_fn", "algorithm.scale_rewards", "algorithm.aggregation", "algorithm.kl_penalty_coef",
		"algorithm.clip_low", "algorithm.clip_high", "algorithm.cispo_cap", "data.shuffle", "model.lora_targets",
		"model.quantize", "teacher.quantize",
		"rollout.reasoning_mode", "rollout.reward_timeout", "trainer.learning_rate", "trainer.grad_clip",
		"algorithm.adv_estimator", "algorithm.gae_lambda", "rollout.max_turns", "rollout.termination_policy",
		"rollout.tool_timeout", "sandbox.backend", "sandbox.memory", "sandbox.max_open",
		"trainer.save_interval", "engine.retry_for", "env.step_timeout", "env.events", "env.reasoning", "env.filter_errors",
		"env.actions", "env.history", "trainer.max_staleness", "eval.strategy", "checkpoint.strategy", "train.loss_fn",
		"train.optimizer.learning_rate", "actor.optimizer.lr", "actor.optimizer.gradient_clipping", "watchdog.enabled":
		return true
	}
	return false
}

// filled reports whether a key holds more than an empty string, list or mapping.
func (s *settings) filled(key string) bool {
	node := s.node(key)
	return node != nil && (node.Value != "" || len(node.Content) > 0)
}

// has reports whether a key, or any key inside it, was written.
func (s *settings) has(key string) bool { return s.entries[key].node != nil || s.hasInside(key) }

func (s *settings) hasInside(key string) bool {
	return slices.ContainsFunc(s.order, func(other string) bool { return strings.HasPrefix(other, key+".") })
}

// isMisshapen reports whether a key that should hold other keys holds something else.
func (s *settings) isMisshapen(key string) bool {
	node := s.node(key)
	return node != nil && node.Kind != yaml.MappingNode
}

func (s *settings) require(key, example string) {
	if !s.filled(key) {
		s.fail(key, "is required, for example %s", example)
	}
}

func (s *settings) scalar(key string) (string, bool) {
	if !s.filled(key) {
		return "", false
	}
	node := s.node(key)
	if node.Kind != yaml.ScalarNode {
		s.fail(key, "must be a single value, not a list or a section")
		return "", false
	}
	return strings.TrimSpace(node.Value), true
}

func (s *settings) text(key string, dst *string) {
	if text, ok := s.scalar(key); ok {
		*dst = text
	}
}

func (s *settings) choice(key string, dst *string, choices ...string) {
	text, ok := s.scalar(key)
	switch {
	case !ok:
	case slices.Contains(choices, strings.ToLower(text)):
		*dst = strings.ToLower(text)
	default:
		hint := ""
		if nearest := Nearest(text, choices); distance(text, nearest) <= len(nearest)/3 {
			hint = ": did you mean " + nearest + "?"
		}
		s.fail(key, "is %.60q, but must be one of %s%s", text, strings.Join(choices, ", "), hint)
	}
}

func (s *settings) flag(key string, dst *bool) {
	text, ok := s.scalar(key)
	if !ok {
		return
	}
	switch strings.ToLower(text) {
	case "true", "yes", "on", "1":
		*dst = true
	case "false", "no", "off", "0":
		*dst = false
	default:
		s.fail(key, "is %.60q, but must be true or false", text)
	}
}

// The engine computes in float32. Within these limits no setting becomes zero or infinite there.
const (
	smallestNumber = 1e-30
	largestNumber  = 1e30
)

// TemperatureRange describes the temperatures for which [ValidTemperature] holds.
const TemperatureRange = "from 1e-6 to 1e30, or 0 for greedy"

// ValidTemperature reports whether the engine samples and scores at a temperature.
func ValidTemperature(t float64) bool { return t == 0 || t >= 1e-6 && t <= largestNumber }

// bounds is the range of a number, with the words that describe it.
type bounds struct {
	words string
	holds func(float64) bool
}

func atLeast(low float64) bounds {
	return bounds{fmt.Sprintf("of at least %g", low), func(x float64) bool { return x >= low }}
}

func above(low float64) bounds {
	return bounds{fmt.Sprintf("above %g", low), func(x float64) bool { return x > low }}
}

func belowOne() bounds {
	return bounds{"from 0 up to but not including 1", func(x float64) bool { return x >= 0 && float32(x) < 1 }}
}

func upTo(high float64) bounds {
	return bounds{fmt.Sprintf("above 0 and at most %g", high), func(x float64) bool { return x > 0 && x <= high }}
}

func temperatures() bounds { return bounds{TemperatureRange, ValidTemperature} }

func parseNumber(text string) (float64, bool) {
	x, err := strconv.ParseFloat(strings.ReplaceAll(text, "_", ""), 64)
	return x, err == nil && !math.IsNaN(x) && !math.IsInf(x, 0)
}

func (s *settings) number(key string, dst *float64, b bounds) {
	text, ok := s.scalar(key)
	if !ok {
		return
	}
	x, ok := parseNumber(text)
	switch {
	case !ok || !b.holds(x):
		s.fail(key, "is %.60q, but must be a number %s", text, b.words)
	case x != 0 && x < smallestNumber:
		s.fail(key, "is %.60q, which is too small to compute with: use at least %g", text, smallestNumber)
	case x > largestNumber:
		s.fail(key, "is %.60q, which is too large to compute with: use at most %g", text, largestNumber)
	default:
		*dst = x
	}
}

func (s *settings) integer(key string, dst *int, low int) {
	text, ok := s.scalar(key)
	if !ok {
		return
	}
	switch x, ok := parseNumber(text); {
	case !ok || x != math.Trunc(x) || x < float64(low):
		s.fail(key, "is %.60q, but must be a whole number of at least %d", text, low)
	case x > math.MaxInt32:
		s.fail(key, "is %.60q, but must be at most %d", text, math.MaxInt32)
	default:
		*dst = int(x)
	}
}

func durations() bounds {
	return bounds{"of seconds, from 0.001 to 1e9", func(x float64) bool { return x >= 0.001 && x <= 1e9 }}
}

func (s *settings) seconds(key string, dst *time.Duration) { s.duration(key, dst, durations()) }

func (s *settings) secondsOrOff(key string, dst *time.Duration) {
	b := durations()
	s.duration(key, dst, bounds{b.words + ", or 0 for never", func(x float64) bool { return x == 0 || b.holds(x) }})
}

func (s *settings) duration(key string, dst *time.Duration, b bounds) {
	seconds := dst.Seconds()
	s.number(key, &seconds, b)
	*dst = time.Duration(seconds * float64(time.Second))
}

// seed is apart from integer because a float64 cannot hold every seed.
func (s *settings) seed(key string, dst *uint64) {
	text, ok := s.scalar(key)
	if !ok {
		return
	}
	seed, err := strconv.ParseUint(strings.ReplaceAll(text, "_", ""), 10, 64)
	if err != nil {
		s.fail(key, "is %.60q, but must be a whole number from 0 to 2^64-1", text)
		return
	}
	*dst = seed
}

var sizePattern = regexp.MustCompile(`^([0-9.]+) *(?:([kmgt])(i?)b?|b)?$`)

// ParseSize reads bytes: GiB and Gi are powers of 1024, GB and G powers of 1000.
func ParseSize(text string) (bytes int64, ok bool) {
	var size float64
	if match := sizePattern.FindStringSubmatch(strings.ToLower(text)); match != nil {
		size, _ = parseNumber(match[1])
		base := 1000.0
		if match[3] == "i" {
			base = 1024
		}
		if match[2] != "" {
			size *= math.Pow(base, float64(1+strings.Index("kmgt", match[2])))
		}
	}
	// A small bare number is a forgotten unit.
	if size < 1000 || size >= math.MaxInt64 {
		return 0, false
	}
	return int64(size), true
}

func (s *settings) size(key string, dst *int64) {
	text, ok := s.scalar(key)
	if !ok || strings.EqualFold(text, "auto") {
		return
	}
	size, ok := ParseSize(text)
	if !ok {
		s.fail(key, "is %.60q, but must be a size with its unit, like 3.5GiB or 800MiB", text)
		return
	}
	*dst = size
}

// words reads a list, which a single value writes as a,b or [a, b].
func (s *settings) words(key string) []string {
	node := s.node(key)
	if node == nil {
		return nil
	}
	words := strings.FieldsFunc(node.Value, func(r rune) bool { return strings.ContainsRune(`[], "'`, r) })
	for _, item := range node.Content {
		words = append(words, resolve(item).Value)
	}
	if len(words) == 0 {
		s.fail(key, "is empty: list at least one name, or remove the key")
	}
	return words
}

// texts reads one value or a list of them, which an override writes as [a, b]. No message quotes them.
func (s *settings) texts(key string) []string {
	if !s.filled(key) {
		return nil
	}
	node := s.node(key)
	texts := []string{node.Value}
	switch {
	case node.Kind != yaml.ScalarNode:
		texts = nil
		for _, item := range node.Content {
			if item = resolve(item); node.Kind != yaml.SequenceNode || isNull(item) || strings.TrimSpace(item.Value) == "" {
				s.fail(key, "must be one value, or a list of values none of which is empty")
				return nil
			}
			texts = append(texts, item.Value)
		}
	case strings.HasPrefix(node.Value, "[") && strings.HasSuffix(node.Value, "]"):
		texts = strings.Split(node.Value[1:len(node.Value)-1], ",")
	}
	for i, text := range texts {
		texts[i] = strings.Trim(text, " \t\n\"'")
	}
	return slices.DeleteFunc(texts, func(text string) bool { return text == "" })
}

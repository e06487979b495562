package store

import (
	"fmt"
	"strings"
	"time"
	"unicode"
	"unicode/utf8"
)

// Kind is the middle of a checkpoint's path.
type Kind string

// Only a Training checkpoint has the optimizer. The other two are adapters alone.
const (
	Training Kind = "weights"
	Sampler  Kind = "sampler_weights"
	External Kind = "external_weights"
)

const (
	scheme           = "tinker://"
	maxNameBytes     = 200
	maxMetadataBytes = 16 << 10
	maxTTLSeconds    = 10 * 366 * 24 * 3600

	// Of one owner.
	maxSessions    = 10_000
	maxRuns        = 10_000
	maxCheckpoints = 10_000
)

type limits struct{ sessions, runs, checkpoints int }

// Path names a checkpoint.
type Path struct {
	Run  string `json:"run"`
	Kind Kind   `json:"kind"`
	Name string `json:"name"`
}

// ParsePath reads tinker://RUN/KIND/NAME. It is not a URL, because the id of a run has colons.
func ParsePath(text string) (Path, error) {
	rest, found := strings.CutPrefix(text, scheme)
	parts := strings.SplitN(rest, "/", 3)
	if !found || len(parts) != 3 {
		return Path{}, fmt.Errorf("the path %.300q %w: it must be like %sRUN/%s/NAME", text, ErrInvalid, scheme, Training)
	}
	p := Path{Run: parts[0], Kind: Kind(parts[1]), Name: parts[2]}
	return p, p.Check()
}

func (p Path) String() string { return scheme + p.Run + "/" + p.ID() }

// ID returns the name of the checkpoint within its run.
func (p Path) ID() string { return string(p.Kind) + "/" + p.Name }

// Check says why nothing can be saved under p, if that is so.
func (p Path) Check() error {
	if p.Kind != Training && p.Kind != Sampler && p.Kind != External {
		return fmt.Errorf("the kind of checkpoint %.100q %w: it must be %s, %s or %s", p.Kind, ErrInvalid, Training, Sampler, External)
	}
	if err := checkName("id of a run", p.Run); err != nil {
		return err
	}
	return checkName("name", p.Name)
}

// checkName accepts what clients can put into a URL's path unescaped, and show in a terminal.
func checkName(what, name string) error {
	unsafe := func(r rune) bool { return !unicode.IsPrint(r) || strings.ContainsRune(`/\?#%`, r) }
	if name == "" || name == "." || name == ".." || len(name) > maxNameBytes || !utf8.ValidString(name) || strings.ContainsFunc(name, unsafe) {
		return fmt.Errorf(`the %s %.220q %w: it must be 1 to %d bytes of printable text, not . or .., and without / \ ? # %%`,
			what, name, ErrInvalid, maxNameBytes)
	}
	return nil
}

func checkMetadata(metadata map[string]string, more ...string) error {
	bytes := len(strings.Join(more, ""))
	for key, value := range metadata {
		bytes += len(key) + len(value)
	}
	if bytes > maxMetadataBytes {
		return fmt.Errorf("metadata of %d bytes %w: shorten it to %d", bytes, ErrLimit, maxMetadataBytes)
	}
	return nil
}

// TTL reads a client's ttl_seconds. Nil means for ever, and gives 0.
func TTL(seconds *int64) (time.Duration, error) {
	if seconds == nil {
		return 0, nil
	}
	if *seconds < 1 || *seconds > maxTTLSeconds {
		return 0, fmt.Errorf("ttl_seconds %d %w: it must be from 1 second to 10 years, or null to keep the checkpoint", *seconds, ErrInvalid)
	}
	return time.Duration(*seconds) * time.Second, nil
}

package access

import (
	"context"
	"crypto/rand"
	"crypto/sha256"
	"crypto/subtle"
	"encoding/hex"
	"errors"
	"fmt"
	"net/http"
	"os"
	"regexp"
	"strings"

	"lockstep/internal/jsonfile"
)

const (
	// KeysVariable is the environment variable that lists keys.
	KeysVariable = "LOCKSTEP_API_KEYS"

	tinkerPrefix = "tml-"
	// minExposedKey is the shortest key that may guard a server which other machines can reach.
	minExposedKey = 20
	maxKeyFile    = 1 << 20
	// anonymous owns a request to a public route that came without a key. No key's name looks like it.
	anonymous = "(no key)"
)

var (
	ownerName = regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9._-]{0,63}$`)
	keyText   = regexp.MustCompile(`^[!-~]{1,512}$`)
)

// NewKey returns a random key that the Tinker SDK accepts.
func NewKey() string { return tinkerPrefix + rand.Text() }

type ownerKey struct{}

// Owner names the caller of the request that ctx belongs to. It is "" where no keys are configured.
func Owner(ctx context.Context) string {
	owner, _ := ctx.Value(ownerKey{}).(string)
	return owner
}

// WithOwner returns a context for which Owner gives owner.
func WithOwner(ctx context.Context, owner string) context.Context {
	return context.WithValue(ctx, ownerKey{}, owner)
}

// Keys are those that a server accepts. The zero value has none.
type Keys struct {
	list    []key
	Notices []string // about keys that work, but perhaps not as meant
}

type key struct {
	digest [sha256.Size]byte
	owner  string
	source string // where it was written
	short  bool
}

// ReadKeys joins the keys in a file, one a line, and those in the value of KeysVariable, between commas
// or spaces. Either may be "". An entry is KEY or NAME:KEY, and keys of one name are one owner.
func ReadKeys(file, variable string) (Keys, error) {
	var k Keys
	for i, entry := range strings.Fields(strings.ReplaceAll(variable, ",", " ")) {
		if err := k.add(entry, fmt.Sprintf("%s, entry %d", KeysVariable, i+1)); err != nil {
			return Keys{}, err
		}
	}
	if file != "" {
		if err := k.addFile(file); err != nil {
			return Keys{}, err
		}
	}
	return k, nil
}

// Len returns the number of keys.
func (k *Keys) Len() int { return len(k.list) }

func (k *Keys) addFile(file string) error {
	info, err := os.Stat(file)
	if errors.Is(err, os.ErrNotExist) { // its name is left out, since that may well be a key
		return fmt.Errorf("the file of keys does not exist: give the path of one, or put the key itself in %s", KeysVariable)
	}
	text, err := jsonfile.ReadText(file, maxKeyFile)
	if err != nil {
		return err
	}
	if info != nil && info.Mode().Perm()&0o007 != 0 {
		k.Notices = append(k.Notices, fmt.Sprintf("other users can open %s: restrict it with chmod 600", file))
	}
	entries := 0
	for i, line := range strings.Split(string(text), "\n") {
		if line = strings.TrimSpace(line); line == "" || line[0] == '#' {
			continue
		}
		if err := k.add(line, fmt.Sprintf("%s:%d", file, i+1)); err != nil {
			return err
		}
		entries++
	}
	if entries == 0 {
		return fmt.Errorf("%s holds no keys: write one a line", file)
	}
	return nil
}

func (k *Keys) add(entry, source string) error {
	name, text, named := strings.Cut(entry, ":")
	if !named {
		text = entry
	}
	name, text = strings.TrimSpace(name), strings.TrimSpace(text)
	if !keyText.MatchString(text) {
		return fmt.Errorf("%s: write KEY or NAME:KEY, where the key is 1 to 512 ASCII characters without spaces", source)
	}
	if named && (!ownerName.MatchString(name) || strings.HasPrefix(name, tinkerPrefix)) {
		return fmt.Errorf("%s: write NAME:KEY, where the name is 1 to 64 letters, digits, dots, dashes or underscores, "+
			"and does not start with %s", source, tinkerPrefix)
	}
	added := key{digest: sha256.Sum256([]byte(text)), owner: name, source: source, short: len(text) < minExposedKey}
	if !named {
		added.owner = "key-" + hex.EncodeToString(added.digest[:12])
	}
	for _, other := range k.list {
		if other.digest == added.digest && other.owner != added.owner {
			return fmt.Errorf("%s: this key has another name at %s: give each owner its own", source, other.source)
		}
	}
	if !strings.HasPrefix(text, tinkerPrefix) {
		k.Notices = append(k.Notices, fmt.Sprintf("%s: the Tinker SDK only sends keys that start with %s", source, tinkerPrefix))
	}
	k.list = append(k.list, added)
	return nil
}

// checkExposed says why these keys cannot guard a server that other machines can reach.
func (k *Keys) checkExposed(why string) error {
	const fix = "make one with `lockstep serve --new-key`"
	if len(k.list) == 0 {
		return fmt.Errorf("%s, so it needs a key: %s, and put it in %s or in a file named by --keys", why, fix, KeysVariable)
	}
	for _, key := range k.list {
		if key.short {
			return fmt.Errorf("%s, so a key needs at least %d characters, and that at %s has fewer: %s", why, minExposedKey, key.source, fix)
		}
	}
	return nil
}

// identify returns the owner of a request's key. A proxy may use Authorization itself, so both headers are tried.
func (k *Keys) identify(header http.Header) (owner string, known bool) {
	if len(k.list) == 0 {
		return "", true
	}
	if owner, known = k.find(header.Get("X-Api-Key")); known {
		return owner, true
	}
	if scheme, text, _ := strings.Cut(header.Get("Authorization"), " "); strings.EqualFold(scheme, "Bearer") {
		return k.find(strings.TrimSpace(text))
	}
	return "", false
}

func (k *Keys) find(text string) (owner string, known bool) {
	digest := sha256.Sum256([]byte(text))
	found := -1
	for i := range k.list {
		found = subtle.ConstantTimeSelect(subtle.ConstantTimeCompare(digest[:], k.list[i].digest[:]), i, found)
	}
	if found < 0 {
		return "", false
	}
	return k.list[found].owner, true
}

package credentials

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"slices"

	"lockstep/internal/filelock"
	"lockstep/internal/jsonfile"
	"lockstep/internal/secret"
	"lockstep/internal/staging"
	"lockstep/internal/statedir"
)

// The services that a key can be for.
const (
	Engine = "engine"
	Hub    = "hub"
	WandB  = "wandb"
)

// version changes when an older program would misread the file.
const version = 1

const fileName = "credentials.json"

// Login is a key for one service at one address.
type Login struct {
	Service string `json:"service"`
	URL     string `json:"url"` // as [Address] returns it
	Key     string `json:"key"`
}

// String leaves out the key.
func (l Login) String() string { return l.Service + " at " + l.URL }

// Logins is the content of the file.
type Logins []Login

type stored struct {
	Version int    `json:"version"`
	Logins  Logins `json:"logins"`
}

// Path returns where the file lies.
func Path() (string, error) {
	path, err := statedir.Join(fileName)
	if err != nil {
		return "", fmt.Errorf("there is no place for credentials (%w): set %s", err, statedir.Variable)
	}
	return path, nil
}

// Read returns the user's logins. Most users have none, and then no file.
func Read() (Logins, error) {
	path, err := Path()
	if err != nil {
		return nil, nil //nolint:nilerr // without a place, none can have been stored
	}
	var declared struct {
		Version int `json:"version"`
	}
	var file stored
	switch err := jsonfile.ReadSmall(path, &declared, &file); {
	case errors.Is(err, fs.ErrNotExist):
		return nil, nil
	case errors.Is(err, fs.ErrPermission):
		return nil, err
	case declared.Version > version:
		return nil, fmt.Errorf("%s has version %d, but this lockstep reads up to version %d: use the lockstep that wrote it, or a newer one",
			path, declared.Version, version)
	case err != nil || declared.Version < 1: // the parser's message may quote a part of a key
		return nil, fmt.Errorf("%s is damaged: remove it, and log in again", path)
	}
	return file.Logins, nil
}

// Key returns what was stored for a service at an address, or "".
func (all Logins) Key(service, address string) string {
	address, err := Address(address)
	for _, l := range all {
		if err == nil && l.Service == service && l.URL == address {
			return l.Key
		}
	}
	return ""
}

// Hide adds every stored key to set.
func Hide(set *secret.Set) {
	logins, _ := Read() // a key that cannot be read is not used either
	for _, l := range logins {
		set.Add("KEY", l.Key)
	}
}

// Store adds a login, in place of any for the same service and address.
func Store(ctx context.Context, l Login) error {
	return update(ctx, func(all Logins) Logins {
		return append(slices.DeleteFunc(all, func(other Login) bool { return other.Service == l.Service && other.URL == l.URL }), l)
	})
}

// Remove takes away the logins that match, and returns them.
func Remove(ctx context.Context, matches func(Login) bool) (removed Logins, err error) {
	if all, err := Read(); !slices.ContainsFunc(all, matches) {
		return nil, err
	}
	err = update(ctx, func(all Logins) Logins {
		removed = slices.DeleteFunc(slices.Clone(all), func(l Login) bool { return !matches(l) })
		return slices.DeleteFunc(all, matches)
	})
	return removed, err
}

// update holds a lock, so that two logins at once both count.
func update(ctx context.Context, change func(Logins) Logins) (err error) {
	path, err := Path()
	if err != nil {
		return err
	}
	dir := filepath.Dir(path)
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return err
	}
	lock, err := filelock.Acquire(ctx, path+".lock", func() {})
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, lock.Close()) }()
	all, err := Read()
	if err != nil {
		return err
	}
	text, err := jsonfile.Encode(stored{Version: version, Logins: change(all)})
	if err != nil {
		return err
	}
	// What a kill left half done may hold a key that is now to be forgotten.
	if err := staging.Sweep(dir); err != nil {
		return err
	}
	return staging.Folder(dir, func(temporary string) error { return os.WriteFile(filepath.Join(temporary, fileName), text, 0o600) })
}

// CheckPrivate returns an error if others than the user may read the file.
func CheckPrivate() error {
	if runtime.GOOS == "windows" { // its files have no modes, but take their folder's access list
		return nil
	}
	path, _ := Path() // without a place there is no file
	if info, err := os.Stat(path); err == nil && info.Mode().Perm()&0o077 != 0 {
		return fmt.Errorf("others may read %s: give it mode 600 with chmod", path)
	}
	return nil
}

package store

import (
	"archive/tar"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"filippo.io/age"
)

const (
	encryptedSuffix = ".age"
	maxRecipients   = 10
	// completeMarker is the last file of an archive, where Tinker's clients look for it.
	completeMarker = "checkpoint_complete"
)

// Files returns the names under which a checkpoint's PEFT files are exported. The optimizer never is.
func (c Checkpoint) Files() []string {
	suffix := ""
	if len(c.Recipients) > 0 {
		suffix = encryptedSuffix
	}
	return []string{"adapter_config.json" + suffix, "adapter_model.safetensors" + suffix}
}

// Export writes one of a checkpoint's Files, or with the name "" a tar of them. The caller vouches for the right to
// read it, by naming the Folder that Checkpoint gave. Nothing is written unless the files match their checksums.
func (s *Store) Export(w io.Writer, p Path, folder, name string) error {
	find := func() (Checkpoint, error) {
		c, found := s.checkpoints[p]
		if !found || c.Folder != folder || c.expired() {
			return c, fmt.Errorf("the checkpoint %w: it was deleted or overwritten, or has expired", ErrNotFound)
		}
		return c, nil
	}
	return s.readFolder(find, func(c Checkpoint, folder string) error {
		switch {
		case slices.Contains(c.Files(), name):
			return exportFile(w, filepath.Join(folder, strings.TrimSuffix(name, encryptedSuffix)), c.Recipients)
		case name != "":
			return fmt.Errorf("the file %.100q %w", name, ErrNotFound)
		case len(c.Recipients) > 0:
			return fmt.Errorf("an archive of encrypted weights %w: download their files", ErrInvalid)
		}
		return exportArchive(w, c, folder)
	})
}

func exportArchive(w io.Writer, c Checkpoint, folder string) error {
	archive := tar.NewWriter(w)
	for _, name := range c.Files() {
		path := filepath.Join(folder, name)
		info, err := os.Stat(path)
		if err != nil {
			return err
		}
		if err := archive.WriteHeader(&tar.Header{Name: name, Size: info.Size(), Mode: 0o644, ModTime: c.Time}); err != nil {
			return err
		}
		if err := copyFile(archive, path); err != nil {
			return err
		}
	}
	if err := archive.WriteHeader(&tar.Header{Name: completeMarker, Mode: 0o644, ModTime: c.Time}); err != nil {
		return err
	}
	return archive.Close()
}

func exportFile(w io.Writer, path string, keys []string) error {
	if len(keys) == 0 {
		return copyFile(w, path)
	}
	recipients, err := parseRecipients(keys)
	if err != nil {
		return err
	}
	encrypted, err := age.Encrypt(w, recipients...)
	if err != nil {
		return err
	}
	if err := copyFile(encrypted, path); err != nil {
		return err
	}
	return encrypted.Close()
}

func copyFile(w io.Writer, path string) error {
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	_, err = io.Copy(w, file)
	return errors.Join(err, file.Close())
}

func checkRecipients(kind Kind, keys []string) error {
	if len(keys) > 0 && kind != External {
		return fmt.Errorf("encryption %w for %s, only for %s", ErrInvalid, kind, External)
	}
	if len(keys) > maxRecipients {
		return fmt.Errorf("age_encryption_recipients %w of %d", ErrLimit, maxRecipients)
	}
	_, err := parseRecipients(keys)
	return err
}

func parseRecipients(keys []string) ([]age.Recipient, error) {
	recipients := make([]age.Recipient, len(keys))
	for i, key := range keys {
		var err error
		if recipients[i], err = age.ParseX25519Recipient(key); err != nil {
			// The text is left out, in case it is a private key.
			return nil, fmt.Errorf("age_encryption_recipients[%d] %w: give an X25519 public key, which starts with age1, not an SSH key", i, ErrInvalid)
		}
	}
	return recipients, nil
}

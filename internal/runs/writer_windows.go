package runs

import (
	"path/filepath"

	"lockstep/internal/filelock"
)

// hasWriter tries for the folder's lock, since Windows does not say who holds one. A writer outwaits that moment.
func hasWriter(dir string) bool { return filelock.IsHeld(filepath.Join(dir, lockFile)) }

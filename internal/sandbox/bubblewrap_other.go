//go:build !linux

package sandbox

import (
	"context"
	"errors"
)

func findBubblewrap(context.Context, Options) (backend, error) {
	return nil, errors.New("sandboxed code without an image needs bubblewrap, and so Linux. " + otherChoices)
}

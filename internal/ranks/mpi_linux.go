//go:build cgo

package ranks

import (
	"context"

	"lockstep/internal/mpi"
)

// startMPI also returns the library's file.
func startMPI(ctx context.Context, o mpi.Options) (Group, string, error) {
	world, err := mpi.Init(ctx, o)
	if err != nil {
		return nil, "", err
	}
	return world, world.Library, nil
}

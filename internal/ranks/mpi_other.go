//go:build !linux || !cgo

package ranks

import (
	"context"
	"errors"

	"lockstep/internal/mpi"
)

func startMPI(context.Context, mpi.Options) (Group, string, error) {
	return nil, "", errors.New("this build cannot load MPI: use one for Linux with cgo, or start one process without mpirun or srun")
}

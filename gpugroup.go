package lockstep

import (
	"time"

	"lockstep/internal/ranks"
)

// GPUGroup joins one GPU of each process of a job, through NCCL. See [lockstep/kernels/cuda.Group] for its methods.
type GPUGroup = ranks.Group

// GPUGroupOptions is one process's place in a GPUGroup.
type GPUGroupOptions struct {
	ID         []byte // from NewGPUGroupID, the same on all ranks
	Rank, Size int
	GPU        int           // as in Options
	Timeout    time.Duration // of each wait for the other ranks; 0 waits until the context ends
}

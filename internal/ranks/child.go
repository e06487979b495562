package ranks

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"os"
)

const (
	childVariable = "LOCKSTEP_GPUS_CHILD" // set in the processes that Launch starts
	ordersFD      = 3
)

// orders is what Launch writes to a child's pipe. Closing the pipe then asks the child to stop. A
// signal would not do: Slurm and systemd signal every process themselves, and a second signal ends
// a process before it has saved.
type orders struct {
	ID              []byte
	Rank, Size, GPU int
}

// IsChild says whether Launch started this process, which must then call JoinSiblings.
func IsChild() bool { return os.Getenv(childVariable) != "" }

// JoinSiblings finds the other children of Launch. It calls stop when their parent is asked to stop.
func JoinSiblings(ctx context.Context, o Options, stop func()) (*Member, error) {
	if err := os.Unsetenv(childVariable); err != nil {
		return nil, err
	}
	pipe := os.NewFile(ordersFD, "the parent's pipe")
	var mine orders
	if err := json.NewDecoder(pipe).Decode(&mine); err != nil {
		return nil, fmt.Errorf("%s is set, but --gpus did not start this process: %w", childVariable, err)
	}
	go func() {
		_, _ = io.Copy(io.Discard, pipe)
		stop()
	}()
	group, err := o.GPUs.Join(ctx, mine.ID, mine.Rank, mine.Size, mine.GPU, o.Timeout)
	if err != nil {
		return nil, fmt.Errorf("rank %d: %w", mine.Rank, err)
	}
	hideDescriptors()
	return &Member{Group: group, Place: cardPlace(mine.GPU, mine.Size), sumsOnGPU: true}, nil
}

package kerneltest

import (
	"fmt"
	"slices"

	"lockstep/kernels"
)

// Size selects how much a suite covers.
type Size int

const (
	// Quick covers every op and shape class on small operands, and suits an emulated device.
	Quick Size = iota
	// Full adds long sequences and the shapes of real models.
	Full
)

// Check is one test of a back end.
type Check struct {
	// Name starts with the op, as in "Linear/bits/any-batch".
	Name string
	// Run returns the first difference from the contract. It frees all that it allocates.
	Run func(kernels.Backend) error
}

// Checks returns the suite. Each check stands alone, and Full includes Quick.
func Checks(size Size) []Check {
	return slices.Concat(
		memoryChecks(size),
		embedChecks(size),
		normChecks(size),
		linearChecks(size),
		packedChecks(size),
		ropeChecks(size),
		attentionChecks(size),
		sharedPagesChecks(size),
		branchChecks(size),
		swigluChecks(size),
		routeChecks(size),
		expertsChecks(size),
		combineChecks(size),
		gatherChecks(size),
		logprobsChecks(size),
		multiLogprobsChecks(size),
		sampleChecks(size),
		optimizerChecks(size),
		graphChecks(),
	)
}

// sized returns the cases of a suite.
func sized[T any](size Size, quick, onlyFull []T) []T {
	if size == Full {
		return slices.Concat(quick, onlyFull)
	}
	return quick
}

func newCheck(name string, body func(*rig)) Check {
	return Check{Name: name, Run: func(b kernels.Backend) error {
		return newRig(b, name).run(body)
	}}
}

// repeatCheck runs a conformance check twice on the same inputs, and requires equal bits.
func repeatCheck(op string, body func(*rig)) Check {
	name := op + "/bits/repeats"
	return Check{Name: name, Run: func(b kernels.Backend) error {
		first := newRig(b, name)
		if err := first.run(body); err != nil {
			return err
		}
		return newRig(b, name).run(func(second *rig) {
			body(second)
			for i, result := range second.results {
				requireSameBits(fmt.Sprintf("result %d of the second run", i), result, first.results[i])
			}
		})
	}}
}

// shape is the size of a 2-D operand.
type shape struct{ rows, cols int }

func (s shape) String() string { return fmt.Sprintf("%dx%d", s.rows, s.cols) }

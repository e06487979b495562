//go:build mpi

package ranks

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"runtime"
	"slices"
	"strconv"
	"syscall"
	"testing"
	"time"
)

// mpiruns start ranks on this machine, and keep their traffic off the network.
var mpiruns = map[string][]string{
	"Open MPI": {
		"mpirun.openmpi", "--allow-run-as-root", "--oversubscribe", "--mca", "oob_tcp_if_include", "lo", "--mca", "odls_base_sigkill_timeout", "0",
		"--mca", "pml", "ob1", "--mca", "btl", "self,tcp", "--mca", "btl_tcp_if_include", "lo",
	},
	"MPICH": {"mpirun.mpich", "-hosts", "127.0.0.1", "-genv", "UCX_TLS", "self,sm"},
}

func mpirun(t *testing.T, family string, size int, role, timeout string) *exec.Cmd {
	cmd := command(t, slices.Concat(mpiruns[family], []string{"-n", strconv.Itoa(size), os.Args[0], asRank, role, timeout})...)
	cmd.Env = append(os.Environ(), "TMPDIR="+t.TempDir()) // mpiruns that start at once race to make one session folder
	return cmd
}

func onBothMPIs(t *testing.T, test func(t *testing.T, family string)) {
	for family := range mpiruns {
		t.Run(family, func(t *testing.T) {
			t.Parallel()
			test(t, family)
		})
	}
}

func init() {
	roles["work"] = func(ctx context.Context, m *Member) error {
		if m.GPU != m.Rank() || m.Neighbours != m.Size() || m.Cores < 1 || m.Cores > runtime.NumCPU() {
			return fmt.Errorf("its place is %+v", m.Place)
		}
		const severalPieces = 9<<20 + 5
		if err := errors.Join(m.UseDevice(ctx, false), checkCollectives(ctx, m, severalPieces), checkWaitingRests(ctx, m)); err != nil {
			return err
		}
		return errors.Join(checkNothingIsInherited(), checkSignalsReachGo(ctx))
	}
	roles["one stops"] = whileOthersWait(func() error { return syscall.Kill(os.Getpid(), syscall.SIGSTOP) })
	roles["one dies"] = whileOthersWait(func() error { return syscall.Kill(os.Getpid(), syscall.SIGKILL) })
	roles["one fails"] = whileOthersWait(func() error { return errors.New("out of paper") })
}

func whileOthersWait(act func() error) func(context.Context, *Member) error {
	return func(ctx context.Context, m *Member) error {
		if m.Rank() == 1 {
			return act()
		}
		_, err := m.AllGather(ctx, nil)
		return err
	}
}

// checkWaitingRests counts processor time, which a slow or busy machine does not add to.
func checkWaitingRests(ctx context.Context, m *Member) error {
	const wait = 500 * time.Millisecond
	before := cpuTime()
	if m.Rank() == 1 {
		time.Sleep(wait)
	}
	_, err := m.AllGather(ctx, nil)
	if used := cpuTime() - before; used > wait/2 {
		return fmt.Errorf("waiting for %v used a core for %v", wait, used)
	}
	return err
}

func cpuTime() time.Duration {
	var usage syscall.Rusage
	_ = syscall.Getrusage(syscall.RUSAGE_SELF, &usage)
	return time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
}

// checkSignalsReachGo uses two that UCX takes for itself.
func checkSignalsReachGo(ctx context.Context) (err error) {
	if err := syscall.Kill(os.Getpid(), syscall.SIGHUP); err != nil {
		return err
	}
	select {
	case <-ctx.Done():
	case <-time.After(10 * time.Second):
		return errors.New("SIGHUP did not arrive")
	}
	defer func() {
		if recover() != nil {
			err = nil
		}
	}()
	return fmt.Errorf("read %d through nil", *nowhere)
}

var nowhere *int

func TestMPIRanksWorkTogether(t *testing.T) {
	onBothMPIs(t, func(t *testing.T, family string) {
		wantOutcome(t, mpirun(t, family, 3, "work", "1m"), 0, "rank 0 of 3 ended well", "rank 1 of 3 ended well", "rank 2 of 3 ended well")
	})
}

func TestOneMPIRankEndsTheJob(t *testing.T) {
	onBothMPIs(t, func(t *testing.T, family string) {
		wantOutcome(t, mpirun(t, family, 2, "one fails", "1h"), 7, "rank 1: out of paper")
		wantOutcome(t, mpirun(t, family, 2, "one dies", "1h"), anyFailure)
		wantOutcome(t, mpirun(t, family, 2, "one stops", "4s"), anyFailure, "rank 0: another rank is dead or stuck: no answer within 4s")
	})
}

func TestTheWrongMPILibraryIsRefused(t *testing.T) {
	for _, c := range []struct{ family, library, want string }{
		{"Open MPI", "libmpich.so.12", "cannot load Open MPI (libmpich.so.12 is MPICH): set LOCKSTEP_MPI"},
		{"MPICH", "libmpi.so.40", "cannot load MPICH (libmpi.so.40 is Open MPI)"},
		{"MPICH", "libabsent.so", "libabsent.so: cannot open"},
		{"MPICH", "libm.so.6", "undefined symbol: MPI_"},
	} {
		cmd := mpirun(t, c.family, 2, "work", "1m")
		cmd.Env = append(cmd.Env, "LOCKSTEP_MPI="+c.library)
		wantOutcome(t, cmd, anyFailure, c.want)
	}
}

// Under srun --mpi=none, MPI starts without complaint, and tells each task that it is the only one.
func TestAnMPIThatMissesItsLauncherIsRefused(t *testing.T) {
	cmd := command(t, os.Args[0], asRank, "work", "1m")
	cmd.Env = append(os.Environ(), "SLURM_STEP_NUM_TASKS=2", "UCX_TLS=self,sm")
	wantOutcome(t, cmd, 1, "srun started 2 ranks, but libmpich.so.12 sees 1")
}

// srun --mpi=pmi2 speaks the protocol of MPICH's mpirun, which stands in for it here.
func TestMPIStartsFromSlurmsVariables(t *testing.T) {
	asTask := []string{"-n", "2", "env", "-u", "MPI_LOCALNRANKS", "SLURM_STEP_NUM_TASKS=2", os.Args[0], asRank, "report", "1m"}
	wantOutcome(t, command(t, slices.Concat(mpiruns["MPICH"], asTask)...), 0, "rank 1 of 2 ended well")
}

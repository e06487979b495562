package ranks

import (
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"

	"lockstep/internal/mpi"
)

// noMPI, as the library's name, makes a process work alone whatever started it.
const noMPI = "none"

// launcher is the program that started this process as one of several.
type launcher struct {
	name     string
	size     int // 0 if it does not say
	families []mpi.Family
}

// findLauncher returns nil for a process that is alone. An mpirun goes before Slurm, because inside
// an allocation it starts its daemons with srun, whose variables then count those.
func findLauncher(getenv func(string) string) (*launcher, error) {
	families := []mpi.Family{mpi.MPICH, mpi.OpenMPI}
	if getenv("PMIX_RANK") != "" {
		slices.Reverse(families)
	}
	var l launcher
	var sizeVariable string
	switch {
	case getenv(mpi.LibraryVariable) == noMPI:
		return nil, nil
	case getenv("OMPI_COMM_WORLD_SIZE") != "":
		l, sizeVariable = launcher{name: "Open MPI's mpirun", families: []mpi.Family{mpi.OpenMPI}}, "OMPI_COMM_WORLD_SIZE"
	case getenv("MPI_LOCALNRANKS") != "":
		l, sizeVariable = launcher{name: "MPICH's mpirun", families: []mpi.Family{mpi.MPICH}}, "PMI_SIZE"
	case getenv("SLURM_STEP_NUM_TASKS") != "": // which a batch script lacks, unlike SLURM_NTASKS
		l, sizeVariable = launcher{name: "srun", families: families}, "SLURM_STEP_NUM_TASKS"
	case getenv("PMI_SIZE") != "" || getenv("PMIX_RANK") != "":
		l, sizeVariable = launcher{name: "an MPI launcher", families: families}, "PMI_SIZE"
	default:
		return nil, nil
	}
	if text := getenv(sizeVariable); text != "" {
		var err error
		if l.size, err = strconv.Atoi(text); err != nil || l.size < 1 {
			return nil, fmt.Errorf("%s is %q, which is no number of ranks: unset it, or let the launcher set it", sizeVariable, text)
		}
	}
	if l.size == 1 {
		return nil, nil
	}
	return &l, nil
}

// checkSize refuses a library that did not reach the launcher: each rank would train alone, into the same folder.
func (l *launcher) checkSize(library string, size int) error {
	if size == l.size || l.size == 0 && size > 1 {
		return nil
	}
	started := "this process"
	if l.size > 0 {
		started = fmt.Sprint(l.size, " ranks")
	}
	return fmt.Errorf("%s started %s, but %s sees %d: set %s to the library that belongs to the launcher, "+
		"or give srun --mpi=pmix (Open MPI) or --mpi=pmi2 (MPICH); %[5]s=%s lets each process work alone",
		l.name, started, library, size, mpi.LibraryVariable, noMPI)
}

// launcherPrefixes begin the variables by which a program would take itself for a rank, or reach the launcher.
var launcherPrefixes = []string{
	"OMPI_", "PRTE_", "PMIX_", "PMI_", "HYDI_", "HYDRA_", "MPI_LOCAL",
	"SLURM_STEP", "SLURM_SRUN_", "SLURM_PMI", "SLURM_PROCID", "SLURM_LOCALID", "SLURM_GTIDS", "SLURM_NTASKS", "SLURM_NPROCS",
}

func launcherVariables() []string {
	var names []string
	for _, entry := range os.Environ() {
		name, _, _ := strings.Cut(entry, "=")
		if slices.ContainsFunc(launcherPrefixes, func(prefix string) bool { return strings.HasPrefix(name, prefix) }) {
			names = append(names, name)
		}
	}
	return names
}

package ranks

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
)

func TestFindLauncher(t *testing.T) {
	const batch = "SLURM_JOB_ID=7 SLURM_NTASKS=8 SLURM_PROCID=0 "
	for variables, want := range map[string]string{
		"":                                   "<nil>",
		batch:                                "<nil>",
		batch + "SLURM_STEP_NUM_TASKS=1":     "<nil>",
		"OMPI_COMM_WORLD_SIZE=1 PMIX_RANK=0": "<nil>",
		"MPI_LOCALNRANKS=1 PMI_SIZE=1":       "<nil>",
		"PMI_SIZE=2 LOCKSTEP_MPI=none":       "<nil>",
		"MPI_LOCALNRANKS=1 PMI_SIZE=2":       "&{MPICH's mpirun 2 [MPICH]}",
		"MPI_LOCALNRANKS=2":                  "&{MPICH's mpirun 0 [MPICH]}",
		"PMIX_RANK=3":                        "&{an MPI launcher 0 [Open MPI MPICH]}",
		"SLURM_STEP_NUM_TASKS=8 PMIX_RANK=3": "&{srun 8 [Open MPI MPICH]}",
		"SLURM_STEP_NUM_TASKS=8 PMI_SIZE=8":  "&{srun 8 [MPICH Open MPI]}",
		"SLURM_STEP_NUM_TASKS=1 OMPI_COMM_WORLD_SIZE=4": "&{Open MPI's mpirun 4 [Open MPI]}",
	} {
		environment := map[string]string{}
		for _, entry := range strings.Fields(variables) {
			name, value, _ := strings.Cut(entry, "=")
			environment[name] = value
		}
		l, err := findLauncher(func(name string) string { return environment[name] })
		if got := fmt.Sprint(l); got != want || err != nil {
			t.Errorf("%s: got %s, %v; want %s", variables, got, err, want)
		}
	}
}

func TestBadSizesAreRefused(t *testing.T) {
	t.Setenv("OMPI_COMM_WORLD_SIZE", "many")
	_, err := Join(t.Context(), Options{})
	wantError(t, err, `OMPI_COMM_WORLD_SIZE is "many"`)
	wantError(t, (&launcher{name: "srun", size: 4}).checkSize("libmpi.so", 1), "srun started 4 ranks, but libmpi.so sees 1")
	wantError(t, (&launcher{name: "prun"}).checkSize("libmpi.so", 1), "LOCKSTEP_MPI=none")
}

func TestPlaces(t *testing.T) {
	on := func(host, cards string, cpus ...int) view {
		return view{Host: host, Cards: cards, CPUs: cpus, Limit: len(cpus)}
	}
	six := on("a", "", 0, 1, 2, 3, 4, 5)
	contained := six
	contained.Quota, contained.Limit = 4, 4
	for name, c := range map[string]struct {
		views []view
		want  string // card/cores/neighbours
	}{
		"unbound":            {[]view{six, six, six}, "0/2/3 1/2/3 2/2/3"},
		"a quota":            {[]view{contained, contained}, "0/2/2 1/2/2"},
		"bound to sockets":   {[]view{on("a", "", 0, 1), on("a", "", 2, 3), on("a", "", 0, 1)}, "0/1/3 1/2/3 2/1/3"},
		"too many for a CPU": {[]view{on("a", "", 0), on("a", "", 0)}, "0/1/2 1/1/2"},
		"hosts in turn":      {[]view{on("a", "4,5", 0), on("b", "4,5", 0, 1), on("a", "4,5", 1)}, "0/1/2 0/2/1 1/1/2"},
		"a card each":        {[]view{on("a", "2", 0), on("a", "3", 1)}, "0/1/2 0/1/2"},
		"confined by Slurm":  {[]view{on("a", "0", 0), on("a", "0", 1)}, "0/1/2 0/1/2"},
	} {
		var got []string
		for rank := range c.views {
			p := placeAmong(c.views, rank)
			got = append(got, fmt.Sprintf("%d/%d/%d", p.GPU, p.Cores, p.Neighbours))
		}
		if strings.Join(got, " ") != c.want {
			t.Errorf("%s: got %v, want %s", name, got, c.want)
		}
	}
}

func TestListsOfCards(t *testing.T) {
	if cards, err := ParseCards("3, 0"); err != nil || !slices.Equal(cards, []int{3, 0}) || CheckCards(cards, fakeGPUs{}) != nil {
		t.Errorf("got %v, %v", cards, err)
	}
	for _, list := range []string{"", "0,", "-1", "0-3", "all", "1,01", "99999999999999999999"} {
		if cards, err := ParseCards(list); err == nil {
			t.Errorf("%q was read as %v", list, cards)
		}
	}
	wantError(t, CheckCards([]int{4, 0}, fakeGPUs{}), "there is no card 4")
	t.Setenv("OMPI_COMM_WORLD_SIZE", "2")
	if err := CheckCards([]int{0}, fakeGPUs{}); !errors.Is(err, ErrCards) {
		t.Errorf("under mpirun: got %v", err)
	}
}

func FuzzParseCards(f *testing.F) {
	f.Add("0, 1,7")
	f.Fuzz(func(t *testing.T, list string) {
		cards, err := ParseCards(list)
		distinct := slices.Compact(slices.Sorted(slices.Values(cards)))
		if err == nil && (len(distinct) != strings.Count(list, ",")+1 || distinct[0] < 0) {
			t.Errorf("%q was read as %v", list, cards)
		}
	})
}

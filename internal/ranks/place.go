package ranks

import (
	"context"
	"encoding/json"
	"os"
	"runtime"
	"slices"
	"strings"
)

// Place is what a rank may use of its machine.
type Place struct {
	GPU        int  // its card, among those that this process can see
	OnlyGPU    bool // the user named the card, so the CPU is no substitute
	Cores      int  // for kernels on the CPU
	Neighbours int  // the ranks on this machine, itself included: a CPU rank takes that part of the memory
}

// view is what a rank sees of its machine.
type view struct {
	Host  string
	Cards string // CUDA_VISIBLE_DEVICES
	CPUs  []int  // those that it is bound to
	Quota int    // the cores that its container may keep busy, if that is fewer
	Limit int    // GOMAXPROCS
}

func ownView() view {
	v := view{Cards: os.Getenv("CUDA_VISIBLE_DEVICES"), CPUs: boundCPUs(), Limit: runtime.GOMAXPROCS(0)}
	v.Host, _ = os.Hostname()
	if v.Limit < len(v.CPUs) && os.Getenv("GOMAXPROCS") == "" {
		v.Quota = v.Limit
	}
	return v
}

// findPlace is called on all ranks.
func findPlace(ctx context.Context, g Group) (Place, error) {
	mine, err := json.Marshal(ownView())
	if err != nil {
		return Place{}, err
	}
	all, err := g.AllGather(ctx, mine)
	if err != nil {
		return Place{}, err
	}
	views := make([]view, len(all))
	for rank, theirs := range all {
		if err := json.Unmarshal(theirs, &views[rank]); err != nil {
			return Place{}, err
		}
	}
	return placeAmong(views, g.Rank()), nil
}

func placeAmong(views []view, rank int) Place {
	mine := views[rank]
	neighbours := slices.DeleteFunc(slices.Clone(views), func(v view) bool { return v.Host != mine.Host })
	return Place{GPU: mine.cardAfter(views[:rank]), Cores: mine.coresAmong(neighbours), Neighbours: len(neighbours)}
}

// cardAfter takes the first card that the earlier ranks with the same cards have left.
func (v view) cardAfter(earlier []view) int {
	card := 0
	for _, other := range earlier {
		if other.Host == v.Host && other.Cards == v.Cards {
			card++
		}
	}
	if v.Cards == "" {
		return card
	}
	// Where Slurm confines each task to its own card, they all call theirs 0. NCCL refuses a card that is truly shared.
	return card % len(strings.Split(v.Cards, ","))
}

// coresAmong divides each CPU among the ranks that are bound to it.
func (v view) coresAmong(neighbours []view) int {
	users := map[int]int{}
	for _, neighbour := range neighbours {
		for _, cpu := range neighbour.CPUs {
			users[cpu]++
		}
	}
	share := 1e-6 // so that three thirds make one
	for _, cpu := range v.CPUs {
		share += 1 / float64(users[cpu])
	}
	cores := min(int(share), v.Limit)
	if v.Quota > 0 {
		cores = min(cores, v.Quota/len(neighbours))
	}
	return max(cores, 1)
}

func allCPUs() []int {
	cpus := make([]int, runtime.NumCPU())
	for i := range cpus {
		cpus[i] = i
	}
	return cpus
}

package server

import (
	"errors"
	"fmt"
	"net/http"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"lockstep/internal/host"
	"lockstep/internal/tinker/store"
	"lockstep/internal/tinker/wire"
	"lockstep/lora"
)

func TestTrainingGoesOnAfterARestart(t *testing.T) {
	r := newRig(t, Limits{})
	old := r.newUser("a").newLearner()
	old.train()
	saved, atSave := old.save("save_weights", wire.SaveRequest{Name: "one"}).Path, old.probe()
	mentions(t, old.outcome(old.start("save_weights", wire.SaveRequest{Turn: old.next(), Name: "one"}), nil), "choose another name")
	forSampling, ephemeral := old.save("save_weights_for_sampler", wire.SaveRequest{Name: "one"}).Path, old.ephemeral("")
	old.train()
	want, unfetched := old.probe(), old.start("optim_step", old.step())

	r.restart()
	old.isRefused("optim_step", old.step(), http.StatusNotFound, "restarted")
	old.isRefused("retrieve_future", poll(unfetched), http.StatusNotFound, "restarted")
	old.isRefused("asample", sampleOf(ephemeral, 1), http.StatusNotFound, "restarted")
	old.isRefused("session_heartbeat", wire.Session{SessionID: old.session}, http.StatusGone, "restarted")

	u := r.newUser("a")
	same(t, u.probeSampler(u.newSampler(forSampling)), atSave)
	created := &learner{user: u, id: u.start("load_weights", wire.LoadRequest{NewModel: u.nextModel(), Path: saved, WithOptimizer: true}).ModelID}
	same(t, created.id, u.session+":train:0")
	loaded, fresh := u.newLearner(), u.newLearner()
	u.start("load_weights", wire.LoadRequest{Turn: loaded.next(), Path: saved, WithOptimizer: true})
	u.start("load_weights", wire.LoadRequest{Turn: fresh.next(), Path: saved})
	for _, l := range []*learner{created, loaded, fresh} {
		same(t, l.probe(), atSave)
		l.train()
		same(t, l.probe()[0] == want[0], l != fresh)
	}
}

func TestAModelThatCannotBeCreatedLeavesNothing(t *testing.T) {
	u := newRig(t, Limits{Models: 1}).newUser("a")
	f := u.start("load_weights", wire.LoadRequest{NewModel: u.nextModel(), Path: "tinker://nobody:train:0/weights/x"})
	mentions(t, u.outcome(f, nil), "nobody")
	u.isRefused("get_info", wire.Model{ModelID: f.ModelID}, http.StatusNotFound, "never created")

	l := u.newLearner()
	u.isRefused("create_model", wire.CreateModelRequest{NewModel: u.nextModel(), LoRA: &wire.LoRAConfig{Rank: 1}}, http.StatusTooManyRequests, "limit of 1")
	u.await(u.start("unload_model", wire.Model{ModelID: l.id}), nil)
	u.newLearner()
}

func TestSavedSamplersAreReadAgainAndStayFrozen(t *testing.T) {
	l := newRig(t, Limits{}).newUser("a").newLearner()
	l.train()
	save := func(name string) string { return l.save("save_weights_for_sampler", wire.SaveRequest{Name: name}).Path }
	want, kept, replaced := l.probe(), l.newSampler(save("kept")), l.newSampler(save("latest"))
	l.train()
	latest := save("latest")
	same(t, l.probeSampler(replaced), want)
	same(t, l.probeSampler(l.newSampler(latest)), l.probe())
	for i := range maxSavedLoaded {
		save(fmt.Sprint("filler", i))
	}
	eventually(t, "old samplers are unloaded", func() bool { return l.options.Host.Stats().Samplers == maxSavedLoaded })
	same(t, l.probeSampler(kept), want)
	mentions(t, l.outcome(l.start("asample", sampleOf(replaced, 1)), nil), "was replaced")

	same(t, l.SamplerNames("a")[maxSavedLoaded], latest)
	_, release, err := l.Sampler(t.Context(), "a", latest)
	noError(t, err)
	release()
	for _, name := range []string{latest, kept} {
		_, _, err = l.Sampler(t.Context(), "b", name)
		same(t, errors.Is(err, store.ErrNotFound), true)
	}
}

func TestOnlyRecentlyUsedEphemeralSamplersStay(t *testing.T) {
	l := newRig(t, Limits{Ephemeral: 3}).newUser("a").newLearner()
	want, reference, unused := l.probe(), l.ephemeral(""), l.ephemeral("")
	for range 12 {
		l.train()
		same(t, l.probeSampler(l.ephemeral("")), l.probe())
		same(t, l.probeSampler(reference), want)
	}
	l.isRefused("asample", sampleOf(unused, 1), http.StatusNotFound, "save them with a name")
	eventually(t, "three samplers are left", func() bool { return l.options.Host.Stats().Samplers == 3 })
	l.ask("unload_sampler", wire.Sampler{SamplerID: reference}, nil)
	same(t, l.Stats().Samplers, 2)
}

func TestInflightSamplersFollowTheirModel(t *testing.T) {
	l := newRig(t, Limits{}).newUser("a").newLearner()
	before, snapshot, inflight := l.probe(), l.ephemeral("snapshot"), l.ephemeral("inflight")
	l.train()
	l.ephemeral("snapshot")
	same(t, l.probeSampler(inflight), before)
	l.ephemeral("inflight")
	same(t, l.probeSampler(inflight), l.probe())
	same(t, l.probeSampler(snapshot), before)
}

func TestLoadingTakesOnTheRank(t *testing.T) {
	u := newRig(t, Limits{}).newUser("a")
	saved := u.newLearner().save("save_weights", wire.SaveRequest{Name: "rank 4"}).Path
	id := u.start("create_model", wire.CreateModelRequest{NewModel: u.nextModel(), LoRA: &wire.LoRAConfig{Rank: 2}}).ModelID
	u.await(u.start("load_weights", wire.LoadRequest{Turn: wire.Turn{ModelID: id, SeqID: 1}, Path: saved}), nil)
	var info wire.ModelInfo
	u.ask("get_info", wire.Model{ModelID: id}, &info)
	run, err := u.options.Store.Run("a", id)
	noError(t, err)
	same(t, []int{info.Rank, run.Rank}, []int{4, 4})
}

// Each would otherwise hold a whole adapter that no limit counts.
func TestModelsThatWaitForRoomHoldNoWeights(t *testing.T) {
	const clients = 8
	r := newRig(t, Limits{})
	var held, tries atomic.Int32
	var waiting sync.WaitGroup
	for range clients {
		waiting.Go(func() {
			busy := true
			read := func() (*lora.State, error) {
				same(t, held.Add(1), int32(1))
				time.Sleep(time.Millisecond)
				return new(lora.State), nil
			}
			err := r.withState(t.Context(), read, func(*lora.State) error {
				held.Add(-1)
				if tries.Add(1); busy {
					busy = false
					return host.ErrBusy
				}
				return nil
			})
			same(t, err, nil)
		})
	}
	waiting.Wait()
	same(t, tries.Load(), int32(2*clients))
}

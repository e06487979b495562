package server

import (
	"net/http"
	"strings"
	"sync"
	"testing"
	"time"

	"lockstep/internal/tinker/store"
	"lockstep/internal/tinker/wire"
)

func TestAStrangerReachesNothing(t *testing.T) {
	r := newRig(t, Limits{})
	l, stranger := r.newUser("a").newLearner(), r.newUser("b")
	sampler, saved := l.ephemeral(""), l.save("save_weights_for_sampler", wire.SaveRequest{Name: "mine"}).Path
	f, turn := l.start("asample", sampleOf(sampler, 1)), wire.Turn{ModelID: l.id}
	theirs := wire.NewModel{SessionID: l.session, ModelSeqID: new(int64(9)), BaseModel: tinyName}
	for _, c := range []struct {
		route string
		body  any
	}{
		{"create_model", wire.CreateModelRequest{NewModel: theirs, LoRA: &wire.LoRAConfig{Rank: 1}}},
		{"get_info", turn}, {"unload_model", turn}, {"forward", turn}, {"forward_backward", turn}, {"optim_step", turn},
		{"save_weights", turn}, {"save_weights_for_sampler", turn}, {"save_weights_external", turn}, {"load_weights", turn},
		{"forward", wire.ForwardRequest{Turn: wire.Turn{ModelID: sampler}, Loss: wire.CrossEntropy}},
		{"create_sampling_session", l.samplerRequest("")},
		{"create_sampling_session", stranger.samplerRequest(saved)},
		{"asample", sampleOf(sampler, 1)},
		{"asample", wire.SampleRequest{SamplerSource: wire.SamplerSource{ModelPath: saved}, Prompt: wire.ModelInput{1}}},
		{"unload_sampler", wire.Sampler{SamplerID: sampler}},
		{"retrieve_future", poll(f)}, {"cancel_future", poll(f)},
	} {
		stranger.isRefused(c.route, c.body, http.StatusNotFound, "")
	}
	mentions(t, stranger.outcome(stranger.start("load_weights", wire.LoadRequest{NewModel: stranger.nextModel(), Path: saved}), nil), "another key")
	stranger.isRefused("session_heartbeat", wire.Session{SessionID: l.session}, http.StatusGone, "")
	stranger.ask("sessions/"+l.session+"/finish", wire.FinishRequest{}, nil)
	l.await(f, nil)
	l.train()
}

// busyUser leaves one of everything: results fetched and not, waiting calls, and samplers of each kind.
func busyUser(r *rig) *learner {
	l := r.newUser("a").newLearner()
	l.train()
	l.draw(sampleOf(l.newSampler(l.save("save_weights_for_sampler", wire.SaveRequest{Name: "x"}).Path), 1))
	l.start("asample", sampleOf(l.ephemeral(""), 100))
	l.start("asample", sampleOf(l.newSampler(""), 100))
	l.next()
	l.start("optim_step", l.step())
	return l
}

func (r *rig) holdsNothing() bool {
	s, h := r.Stats(), r.options.Host.Stats()
	return s.Sessions+s.Models+s.Samplers+s.Futures+s.Samples+s.QueuedBytes+s.ResultBytes == 0 &&
		h.Trainers+h.Samplers+h.MemoryBytes+h.DeviceBytes == 0
}

func TestAnEndedSessionFreesEverything(t *testing.T) {
	r := newRig(t, Limits{SessionTimeout: time.Hour})
	l := busyUser(r)
	r.locked(func() { r.sessions[l.session].lastSeen = time.Time{} })
	l.ask("session_heartbeat", wire.Session{SessionID: l.session}, nil)
	r.sweep(time.Now())
	same(t, r.Stats().Sessions, 1)
	r.sweep(time.Now().Add(2 * time.Hour))
	eventually(t, "a silent session is freed", r.holdsNothing)

	l = busyUser(r)
	for range 2 {
		l.ask("sessions/"+l.session+"/finish", wire.FinishRequest{Detail: strings.Repeat("traceback ", 10_000)}, nil)
	}
	eventually(t, "a finished session is freed", r.holdsNothing)

	busyUser(r)
	r.Close()
	same(t, r.holdsNothing(), true)
}

func TestASaveOutlivesItsClient(t *testing.T) {
	r := newRig(t, Limits{SessionTimeout: time.Hour})
	for _, closes := range []bool{true, false} {
		l := r.newUser("a").newLearner()
		resume := l.stall()
		l.start("forward_backward", l.backward(textDatum(1, 2)))
		l.start("save_weights", wire.SaveRequest{Turn: l.next(), Name: "last"})
		if closes {
			l.ask("sessions/"+l.session+"/finish", wire.FinishRequest{}, nil)
		}
		r.sweep(time.Now().Add(2 * time.Hour))
		resume()
		eventually(t, "the session is freed", func() bool {
			if !closes {
				r.sweep(time.Now().Add(2 * time.Hour))
			}
			return r.holdsNothing()
		})
		_, err := r.options.Store.Checkpoint("a", store.Path{Run: l.id, Kind: store.Training, Name: "last"})
		noError(t, err)
	}
}

func TestASaveThatIsOfNoUseKeepsNoSession(t *testing.T) {
	r := newRig(t, Limits{})
	unnamed, stuck := r.newUser("a").newLearner(), r.newUser("a").newLearner()
	unnamed.next()
	unnamed.start("save_weights_for_sampler", wire.SaveRequest{Turn: unnamed.next(), SamplerSeqID: new(int64(0))})
	unnamed.ask("sessions/"+unnamed.session+"/finish", wire.FinishRequest{}, nil)
	same(t, r.Stats().Sessions, 1)

	stuck.next()
	stuck.start("save_weights", wire.SaveRequest{Turn: stuck.next(), Name: "behind a gap"})
	eventually(t, "all is freed", func() bool {
		r.sweep(time.Now().Add(gapTimeout + time.Second))
		return r.holdsNothing()
	})
}

func TestASessionFullOfMetadataCanFinish(t *testing.T) {
	u := &user{rig: newRig(t, Limits{}), key: "a"}
	var opened wire.Session
	u.ask("create_session", wire.CreateSessionRequest{Metadata: map[string]any{"config": strings.Repeat("x", 16_000)}}, &opened)
	u.ask("sessions/"+opened.SessionID+"/finish", wire.FinishRequest{Detail: strings.Repeat("traceback ", 100)}, nil)
	same(t, u.options.Store.Sessions("a")[0].Finished, "success")
}

func TestUnfetchedResultsFillTheQueueUntilTheyExpire(t *testing.T) {
	l := newRig(t, Limits{Sessions: 1, QueueBytes: 3 * futureBytes, SessionTimeout: time.Hour}).newUser("a").newLearner()
	l.isRefused("create_session", `{}`, http.StatusTooManyRequests, "limit of 1 sessions")
	request := sampleOf(l.newSampler(""), 1)
	f := l.start("asample", request)
	eventually(t, "the sample is drawn", func() bool { return l.Stats().Futures == 0 })
	l.isRefused("asample", request, http.StatusTooManyRequests, "unfetched")
	l.gradNorm() // training has room of its own
	l.sweep(time.Now().Add(unfetchedLifetime + time.Second))
	l.isRefused("retrieve_future", poll(f), http.StatusGone, "expired")
	same(t, l.Stats().QueuedBytes+l.Stats().ResultBytes, 0)
	l.draw(request)
}

// There are more clients than trainers on the device, and each leaves with work unfinished.
func TestClientsAtOnceGetTheNumbersOfOneAlone(t *testing.T) {
	r := newRig(t, Limits{Ephemeral: 2})
	story := func(u *user) (logprobs [][]float32) {
		l := u.newLearner()
		for range 3 {
			l.start("forward_backward", l.backward(textDatum(5, 6, 7, 8)))
			l.start("optim_step", l.step())
			sampler := l.ephemeral("")
			logprobs = append(logprobs, l.probeSampler(sampler))
			l.start("asample", sampleOf(sampler, 10))
		}
		l.ask("sessions/"+l.session+"/finish", wire.FinishRequest{}, nil)
		return logprobs
	}
	want := story(r.newUser("alone"))
	var clients sync.WaitGroup
	for _, key := range []string{"a", "b", "c", "d", "e"} {
		clients.Go(func() {
			t.Run(key, func(t *testing.T) {
				own := *r
				own.t = t
				same(t, story(own.newUser(key)), want)
			})
		})
	}
	clients.Wait()
	eventually(t, "all is freed", r.holdsNothing)
}

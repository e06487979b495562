package server

import (
	"net/http"
	"slices"
	"testing"

	"lockstep/internal/tinker/client"
	"lockstep/internal/tinker/store"
	"lockstep/internal/tinker/wire"
	"lockstep/lora"
)

func withMixtures(t *testing.T, test func(*testing.T, *user)) {
	for _, family := range []string{"qwen3_moe", "gpt_oss_mxfp4"} {
		t.Run(family, func(t *testing.T) { test(t, newRigOf(t, family, Limits{}, t.TempDir()).newUser("a")) })
	}
}

func TestSwitchesChooseAMixturesProjections(t *testing.T) {
	withMixtures(t, func(t *testing.T, u *user) {
		for shape, want := range map[store.Shape][]string{
			{Rank: 2, Attention: true}: {"q_proj", "k_proj", "v_proj", "o_proj"},
			{Rank: 2, MLP: true}:       {"gate_up_proj", "down_proj"},
			{Rank: 2, Head: true}:      {lora.Head},
		} {
			config := wire.LoRAConfig{Rank: shape.Rank, TrainAttn: &shape.Attention, TrainMLP: &shape.MLP, TrainUnembed: &shape.Head}
			var made wire.Model
			u.await(u.start("create_model", wire.CreateModelRequest{NewModel: u.nextModel(), LoRA: &config}), &made)
			l := &learner{user: u, id: made.ModelID}
			before := l.probe()
			l.train()
			same(t, slices.Equal(l.probe(), before), false)

			path, err := store.ParsePath(l.save("save_weights_for_sampler", wire.SaveRequest{Name: "one"}).Path)
			noError(t, err)
			checkpoint, err := u.options.Store.Checkpoint(u.key, path)
			noError(t, err)
			same(t, checkpoint.Shape, shape)
			saved, err := u.options.Store.Weights(u.key, path)
			noError(t, err)
			same(t, saved.Layout.Config.Targets, want)
		}
		half := &wire.LoRAConfig{Rank: 2, Targets: []string{"up_proj"}}
		u.isRefused("create_model", wire.CreateModelRequest{NewModel: u.nextModel(), LoRA: half}, http.StatusBadRequest, "name both")
	})
}

func TestAMixtureSamplesAndResumesExactly(t *testing.T) {
	withMixtures(t, func(t *testing.T, u *user) {
		l := u.newLearner()
		l.train()
		l.train() // A has no gradient until B has moved
		same(t, u.probeSampler(u.newSampler(l.save("save_weights_for_sampler", wire.SaveRequest{Name: "one"}).Path)), l.probe())

		resumed, state := u.newLearner(), l.save("save_weights", wire.SaveRequest{Name: "one"}).Path
		u.start("load_weights", wire.LoadRequest{Turn: resumed.next(), Path: state, WithOptimizer: true})
		l.train()
		resumed.train()
		same(t, resumed.probe(), l.probe())
	})
}

func TestTheClientDownloadsAMixturesAdapter(t *testing.T) {
	withMixtures(t, func(t *testing.T, u *user) {
		config := lora.Config{Rank: 3, Alpha: 5, Seed: 7, Targets: []string{lora.MLP, "v_proj"}}
		want, err := lora.New(u.engine.Sites(), config)
		noError(t, err)
		c, err := client.Dial(t.Context(), client.Options{URL: u.url, Key: u.key})
		noError(t, err)
		defer c.Close()
		noError(t, c.StartSession(t.Context()))
		trainer, err := c.NewTrainer(t.Context(), client.TrainerOptions{Model: client.Model{Name: tinyName}, Adapter: config})
		noError(t, err)
		saved, err := trainer.Save(t.Context())
		noError(t, err)
		got, err := c.Download(t.Context(), saved, u.engine.Sites(), want.Layout.Parameters())
		noError(t, err)
		same(t, got.Layout.Scale, want.Layout.Scale)
		same(t, slices.Equal(got.Values, want.Values), true)
	})
}

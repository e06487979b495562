"""Saved state, lost replies, and a server that is killed."""

import oracle
from clients import (
    RANK,
    Case,
    batch,
    control,
    export,
    fingerprint,
    new_trainer,
    rest,
    service,
    train,
    wait,
    warm_trainer,
)
from tinker import types

# With an eps this large, the update depends on the size of the gradient: one counted twice shows.
ADAM = {"learning_rate": 0.01, "eps": 1.0}


def step(trainer, seed):
    train(trainer, batch(seed), **ADAM)
    return fingerprint(trainer)


class State(Case):
    def test_resuming_with_and_without_the_optimizer(self):
        trainer = warm_trainer()
        saved = step(trainer, 1)
        path = wait(trainer.save_state("one")).path
        whole = wait(service().create_training_client_from_state_with_optimizer(path))
        weights_only = wait(service().create_training_client_from_state(path))
        self.assertEqual(fingerprint(whole), saved)
        self.assertEqual(fingerprint(weights_only), saved)
        uninterrupted = step(trainer, 2)
        self.assertEqual(step(whole, 2), uninterrupted)
        self.assertNotEqual(step(weights_only, 2), uninterrupted)

    def test_the_seed_decides_the_adapter(self):
        first, same, other = (step(new_trainer(seed=seed), 1) for seed in (7, 7, 8))
        self.assertEqual(first, same)
        self.assertNotEqual(first, other)

    def test_only_the_chosen_parts_are_trained_saved_and_restored(self):
        parts = {"train_attn": ".self_attn.", "train_mlp": ".mlp.", "train_unembed": ".lm_head."}
        for chosen, part in parts.items():
            with self.subTest(chosen):
                trainer = new_trainer(**{flag: flag == chosen for flag in parts})
                trained = step(trainer, 1)
                restored = wait(
                    service().create_training_client_from_state(wait(trainer.save_state("a")).path)
                )
                self.assertEqual(fingerprint(restored), trained)
                adapter = export(restored)
                self.assertTrue(all(part in name for name in oracle.read(adapter)))
                oracle.assert_logprobs(trained[0], oracle.target_logprobs(oracle.load(adapter), batch(99)[0]))

    def test_a_retried_request_counts_once(self):
        want, trainer = step(warm_trainer(), 1), warm_trainer()
        routes = "forward_backward", "optim_step", "retrieve_future"
        before = [control("count", route) for route in routes]
        for route in routes:
            control("drop", route)
        train(trainer, batch(1), **ADAM)
        self.assertEqual([control("count", route) - n for route, n in zip(routes, before)], [2, 2, 3])
        self.assertEqual(fingerprint(trainer), want)

    def test_a_retried_creation_or_save_counts_once(self):
        runs = wait(rest().list_training_runs()).cursor.total_count
        control("drop", "create_model")
        control("drop", "save_weights")
        trainer = new_trainer()
        wait(trainer.save_state("once"))
        self.assertEqual(control("armed"), 0)
        self.assertEqual(wait(rest().list_training_runs()).cursor.total_count, runs + 1)
        self.assertEqual(len(wait(rest().list_checkpoints(trainer.model_id)).checkpoints), 1)

    def test_resuming_after_the_server_is_killed(self):
        prompt = types.ModelInput.from_ints([5, 6, 7, 8])
        trainer = warm_trainer()
        step(trainer, 1)
        state, weights = (
            wait(trainer.save_state("kept")).path,
            wait(trainer.save_weights_for_sampler("kept")).path,
        )
        scores = wait(wait(service().create_sampling_client(model_path=weights)).compute_logprobs(prompt))
        uninterrupted = step(trainer, 2)

        control("restart")
        service.cache_clear()
        with self.assertRefused("restarted"):
            fingerprint(trainer)

        self.assertEqual(wait(rest().get_training_run(trainer.model_id)).lora_rank, RANK)
        resumed = wait(service().create_training_client_from_state_with_optimizer(state))
        self.assertEqual(step(resumed, 2), uninterrupted)
        sampler = wait(service().create_sampling_client(model_path=weights))
        self.assertEqual(wait(sampler.compute_logprobs(prompt)), scores)

"""Losses, gradients and AdamW against PyTorch, with an adapter on every projection and on the head."""

import sys

import oracle
import torch
from clients import (
    NEWEST,
    VOCABULARY,
    Case,
    batch,
    control,
    datum,
    download,
    export,
    logprobs_of,
    only,
    service,
    train,
    wait,
    warm_state,
    warm_trainer,
)
from tinker import types

CLIPS = {"clip_low_threshold": 0.6, "clip_high_threshold": 1.7}


class Losses(Case):
    @classmethod
    def setUpClass(cls):
        cls.adapter = download(warm_state())
        cls.model = oracle.load(cls.adapter)

    def setUp(self):
        self.trainer = warm_trainer()
        self.model.zero_grad()

    def assertGradient(self):
        """Adam's first update is rate * g / (|g| + eps), which gives g away when eps is large."""
        eps = 1e4
        wait(self.trainer.optim_step(types.AdamParams(learning_rate=eps, eps=eps)))
        before, after = oracle.read(self.adapter), oracle.read(export(self.trainer))
        updates = {name: before[name] - after[name] for name in after}
        got = {name: update / (1 - update.abs() / eps) for name, update in updates.items()}
        want = {name: p.grad for name, p in oracle.parameters(self.model).items()}
        self.assertEqual(sum("lm_head" in name for name in want), 2)
        print(f"gradient error {oracle.assert_tensors(got, want):.1e}", end=" ", file=sys.stderr)

    def accumulate(self, name, data, config=None):
        """Runs a loss on both sides, and compares its value and the logprobs."""
        output = wait(self.trainer.forward_backward(data, name, config))
        total = 0
        self.assertEqual(len(output.loss_fn_outputs), len(data))
        for row, got in zip(data, output.loss_fn_outputs):
            logprobs = oracle.target_logprobs(self.model, row)
            oracle.assert_logprobs(got["logprobs"].to_torch(), logprobs)
            total = total + oracle.loss(name, logprobs, row, config or {})
        total.backward()
        self.assertAlmostEqual(output.metrics["loss:sum"] / total.item(), 1, delta=1e-3)
        return output

    def off_policy(self, data):
        """Gives the data ratios on both sides of every clip, with advantages of both signs and zero."""
        rows = []
        for row in data:
            current = oracle.target_logprobs(self.model, row).detach()
            index = torch.arange(current.numel()).reshape(current.shape)
            ratios = torch.tensor([0.3, 0.7, 1.0, 1.1, 1.5, 2.5, 5.0])[index % 7]
            inputs = {
                "target_tokens": row.loss_fn_inputs["target_tokens"],
                "logprobs": (current - ratios.log()).float(),
                "advantages": torch.tensor([1.5, -0.75, 0.0])[index % 3],
            }
            rows.append(datum(row.model_input.to_ints(), **inputs))
        return rows

    def check(self, name, config=None):
        self.accumulate(name, self.off_policy(batch(1)), config)
        self.assertGradient()

    def test_cross_entropy(self):
        self.accumulate("cross_entropy", batch(1))
        self.assertGradient()

    def test_importance_sampling(self):
        self.check("importance_sampling")

    def test_ppo(self):
        self.check("ppo")

    def test_ppo_with_its_own_clips(self):
        self.check("ppo", CLIPS)

    def test_cispo(self):
        self.check("cispo")

    def test_cispo_with_its_own_clips(self):
        self.check("cispo", CLIPS)

    def test_dro(self):
        self.check("dro", {"beta": 0.3})

    def test_gradients_add_up_and_forward_leaves_them_alone(self):
        first = self.accumulate("cross_entropy", batch(1))
        self.assertEqual(
            logprobs_of(wait(self.trainer.forward(batch(1), "cross_entropy"))), logprobs_of(first)
        )
        self.accumulate("ppo", self.off_policy(batch(2)))
        self.assertGradient()

    def test_several_targets_at_a_position(self):
        random = torch.Generator().manual_seed(3)
        targets = torch.randint(VOCABULARY, (12, 3), generator=random)
        weights = torch.rand(12, 3, generator=random)
        few = torch.rand(12, 3, generator=random) < 0.15  # the new SDK sends these as sparse tensors
        dense = datum(list(range(20, 32)), target_tokens=targets, weights=weights)
        sparse = datum(list(range(30, 42)), target_tokens=targets * few, weights=weights * few)
        self.assertTrue(not NEWEST or sparse.loss_fn_inputs["weights"].sparse_crow_indices)
        self.accumulate("cross_entropy", [dense, sparse])
        self.accumulate("importance_sampling", self.off_policy([dense]))
        self.assertGradient()

    def test_a_batch_sent_in_chunks(self):
        limit = service().holder.get_client_config().fwdbwd_max_chunk_len if NEWEST else 1024
        rows, repeats = batch(4, lengths=(5, 6, 2)), limit // 3 + 2
        before = control("count", "forward_backward")
        output = wait(self.trainer.forward_backward(rows * repeats, "cross_entropy"))
        self.assertEqual(control("count", "forward_backward") - before, 2)
        self.assertEqual(logprobs_of(output), logprobs_of(output)[:3] * repeats)
        losses = [oracle.loss("cross_entropy", oracle.target_logprobs(self.model, r), r, {}) for r in rows]
        total = repeats * sum(losses)
        total.backward()
        self.assertAlmostEqual(output.metrics["loss:sum"] / total.item(), 1, delta=1e-3)
        self.assertGradient()

    def test_custom_loss(self):
        def preference(data, logprobs):
            loss = torch.nn.functional.softplus(logprobs[0].mean() - logprobs[1].mean())
            return loss, {"preference": loss.item()}

        data = batch(5, lengths=(8, 11))
        output = wait(self.trainer.forward_backward_custom(data, preference))
        want, _ = preference(data, [oracle.target_logprobs(self.model, row) for row in data])
        want.backward()
        self.assertAlmostEqual(output.metrics["preference"], want.item(), delta=1e-3)
        self.assertGradient()

    @only(NEWEST)
    def test_traced_custom_loss(self):
        def squares(logprobs, weights):
            return (weights * logprobs * logprobs).sum(), {}

        handle = wait(service().create_custom_loss(squares, {"logprobs": 1, "weights": 1}))
        wait(self.trainer.forward_backward_custom(batch(6), handle))
        for row in batch(6):
            squares(oracle.target_logprobs(self.model, row), row.loss_fn_inputs["weights"].to_torch())[
                0
            ].backward()
        self.assertGradient()

    def check_adamw(self, sent, clip=None, **torch_options):
        model = oracle.load(self.adapter)
        trained = oracle.parameters(model)
        optimizer = torch.optim.AdamW(trained.values(), **torch_options)
        for step in range(3):
            train(self.trainer, batch(step), **sent)
            optimizer.zero_grad()
            for row in batch(step):
                oracle.loss("cross_entropy", oracle.target_logprobs(model, row), row, {}).backward()
            if clip:
                self.assertGreater(torch.nn.utils.clip_grad_norm_(trained.values(), clip), clip)
            optimizer.step()
        before, after = oracle.read(self.adapter), oracle.read(export(self.trainer))
        got = {name: after[name] - before[name] for name in after}
        want = {name: values.detach() - before[name] for name, values in trained.items()}
        print(f"update error {oracle.assert_tensors(got, want):.1e}", end=" ", file=sys.stderr)

    def test_adamw_with_the_defaults(self):
        self.check_adamw({}, lr=1e-4, betas=(0.9, 0.95), eps=1e-12, weight_decay=0)

    def test_adamw_with_decay_and_clipping(self):
        sent = dict(learning_rate=3e-3, beta1=0.7, beta2=0.9, eps=1e-3, weight_decay=0.5, grad_clip_norm=0.5)
        self.check_adamw(sent, clip=0.5, lr=3e-3, betas=(0.7, 0.9), eps=1e-3, weight_decay=0.5)

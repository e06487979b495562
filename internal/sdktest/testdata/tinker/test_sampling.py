"""Sampling: exact logprobs, stops, prompt scores and the kinds of sampler."""

import pickle

import oracle
import torch
from clients import (
    MODEL,
    NEWEST,
    Case,
    batch,
    control,
    datum,
    download,
    logprobs_of,
    only,
    rest,
    service,
    train,
    until,
    wait,
    warm_state,
    warm_trainer,
)
from tinker import types

PROMPT = list(range(300, 337))
INPUT = types.ModelInput.from_ints(PROMPT)


def sample(sampler, count=1, **params):
    return wait(sampler.sample(INPUT, count, types.SamplingParams(**params))).sequences


def scores(sampler):
    return wait(sampler.compute_logprobs(INPUT))


class Sampling(Case):
    @classmethod
    def setUpClass(cls):
        cls.trainer = warm_trainer()
        cls.sampler = wait(cls.trainer.save_weights_and_get_sampling_client())
        cls.model = oracle.load(download(warm_state()))
        cls.expected = oracle.distributions(cls.model, PROMPT).detach()
        (cls.greedy,) = sample(cls.sampler, max_tokens=12, temperature=0)

    def score_prompt(self, **options):
        return wait(self.sampler.sample(INPUT, 1, types.SamplingParams(max_tokens=3), **options))

    def assertTop(self, got, distributions, k):
        want = distributions.topk(k)
        self.assertEqual([[token for token, _ in row] for row in got], want.indices.tolist())
        oracle.assert_logprobs([[logprob for _, logprob in row] for row in got], want.values)

    def test_logprobs_equal_those_of_forward_in_every_bit(self):
        sequences = sample(self.sampler, 6, max_tokens=40)
        self.assertEqual(len({tuple(sequence.tokens) for sequence in sequences}), 6)
        rows = [PROMPT + sequence.tokens for sequence in sequences]
        data = [datum(row[:-1], target_tokens=row[1:], weights=[1.0] * (len(row) - 1)) for row in rows]
        for run in self.trainer.forward, warm_trainer().forward_backward:
            for sequence, logprobs in zip(sequences, logprobs_of(wait(run(data, "cross_entropy")))):
                self.assertEqual(sequence.logprobs, logprobs[len(PROMPT) - 1 :])
                self.assertEqual(scores(self.sampler)[1:], logprobs[: len(PROMPT) - 1])

    def test_greedy_tokens_are_those_of_pytorch(self):
        rows = oracle.distributions(self.model, PROMPT + self.greedy.tokens[:-1])[len(PROMPT) - 1 :]
        self.assertEqual(self.greedy.tokens, rows.argmax(-1).tolist())
        self.assertEqual((len(self.greedy.tokens), self.greedy.stop_reason), (12, "length"))

    def test_top_k_and_top_p(self):
        drawn = {sequence.tokens[0] for sequence in sample(self.sampler, 32, max_tokens=1, top_k=3)}
        self.assertLessEqual(drawn, set(self.expected[-1].topk(3).indices.tolist()))
        self.assertGreater(len(drawn), 1)
        self.assertEqual(sample(self.sampler, max_tokens=12, top_p=1e-6)[0].tokens, self.greedy.tokens)

    def test_requests_with_one_seed_differ(self):
        drawn = {tuple(sample(self.sampler, max_tokens=20, seed=42)[0].tokens) for _ in range(3)}
        self.assertEqual(len(drawn), 3)

    def test_a_stop_token_is_kept(self):
        stop = self.greedy.tokens[4]
        (got,) = sample(self.sampler, max_tokens=12, temperature=0, stop=[stop])
        self.assertEqual(got.tokens, self.greedy.tokens[: self.greedy.tokens.index(stop) + 1])
        self.assertEqual((got.stop_reason, len(got.logprobs)), ("stop", len(got.tokens)))

    def test_stop_strings(self):
        tokenizer = self.trainer.get_tokenizer()
        stop = "e "  # common, and nearly always made of two tokens
        for spelling in stop, ["never drawn", stop]:
            sequences = sample(self.sampler, 32, max_tokens=100, stop=spelling)
            for got in sequences:
                self.assertNotIn(stop, tokenizer.decode(got.tokens[:-1]))
                ended = stop in tokenizer.decode(got.tokens) or got.tokens[-1] == tokenizer.eos_token_id
                self.assertEqual(got.stop_reason, "stop" if ended else "length")
            self.assertTrue(any(stop in tokenizer.decode(got.tokens) for got in sequences))

    def test_prompt_logprobs_and_their_top_k(self):
        got = self.score_prompt(include_prompt_logprobs=True, topk_prompt_logprobs=4)
        self.assertEqual((got.prompt_logprobs[0], got.topk_prompt_logprobs[0]), (None, None))
        oracle.assert_logprobs(got.prompt_logprobs[1:], self.expected[range(len(PROMPT) - 1), PROMPT[1:]])
        self.assertTop(got.topk_prompt_logprobs[1:], self.expected[:-1], 4)

    @only(NEWEST)
    def test_only_the_last_prompt_logprobs(self):
        got = wait(self.sampler.compute_logprobs(INPUT, prompt_logprobs_last_n=5))
        self.assertEqual(got, [None] * (len(PROMPT) - 5) + scores(self.sampler)[-5:])

    @only(NEWEST)
    def test_top_k_of_sampled_tokens(self):
        (got,) = self.score_prompt(topk_sample_logprobs=3).sequences
        rows = oracle.distributions(self.model, PROMPT + got.tokens[:-1])[len(PROMPT) - 1 :]
        self.assertTop(got.topk_logprobs, rows, 3)

    @only(NEWEST)
    def test_chosen_targets_in_the_prompt(self):
        targets = torch.full((len(PROMPT) - 1, 4), -1)
        targets[0, 1], targets[7, 0], targets[7, 3], targets[-1, 2] = 11, 0, 500, 12
        want = self.expected[:-1].gather(1, targets.clamp(min=0)) * (targets >= 0)
        for tensor in types.TensorData.from_torch(targets), types.TensorData.from_torch_sparse(targets, -1):
            got = self.score_prompt(target_prompt_logprobs=tensor).target_prompt_logprobs
            self.assertEqual(got.sparse_col_indices, tensor.sparse_col_indices)
            oracle.assert_logprobs(got.to_torch(), want)

    def test_the_base_model(self):
        got = scores(wait(service().create_sampling_client(base_model=MODEL)))
        rows = oracle.distributions(oracle.load(), PROMPT)
        oracle.assert_logprobs(got[1:], rows[range(len(PROMPT) - 1), PROMPT[1:]])
        self.assertNotEqual(got, scores(self.sampler))

    def test_samplers_stay_as_they_were_saved(self):
        trainer = warm_trainer()
        ephemeral = wait(trainer.save_weights_and_get_sampling_client())
        path = wait(trainer.save_weights_for_sampler("before")).path
        train(trainer, batch(1), learning_rate=0.01)
        named = wait(service().create_sampling_client(model_path=path))
        self.assertEqual(scores(ephemeral), scores(self.sampler))
        self.assertEqual(scores(named), scores(self.sampler))
        self.assertNotEqual(
            scores(wait(trainer.save_weights_and_get_sampling_client())), scores(self.sampler)
        )
        described = wait(rest().get_sampler(named._sampling_session_id))
        self.assertEqual((described.base_model, described.model_path), (MODEL, path))

    @only(NEWEST)
    def test_a_copy_for_another_process(self):
        self.assertEqual(scores(pickle.loads(pickle.dumps(self.sampler))), scores(self.sampler))

    @only(NEWEST)
    def test_an_abandoned_sample_is_cancelled(self):
        control("hold", "retrieve_future")
        future = self.sampler.sample(INPUT, 1, types.SamplingParams(max_tokens=1000))
        until(lambda: control("armed") == 0)
        future.future().cancel()
        until(lambda: control("count", "cancel_future") > 0)
        self.assertEqual(sample(self.sampler, max_tokens=12, temperature=0)[0].tokens, self.greedy.tokens)

"""The openai client against lockstep serve, with a tiny model of random weights."""

import asyncio
import json
import os
import unittest

import openai
import tinker

MODEL = os.environ["MODEL"]  # a folder, so its id starts with a slash
ADAPTER = "team/tuned:1"
EXPECTED = json.loads(os.environ["EXPECTED"])  # tokens, and their logprobs from Transformers and PEFT
# The client then checks every reply against its own types. Those are narrower than the API in two places, the
# chunks of a completion and the nulls of an echo, which `lenient` reads.
STRICT = {"base_url": os.environ["OPENAI_BASE_URL"], "max_retries": 0, "_strict_response_validation": True}
client = openai.OpenAI(**STRICT)
lenient = openai.OpenAI(base_url=os.environ["OPENAI_BASE_URL"], max_retries=0)

HELLO = [{"role": "user", "content": "Hello"}]
CHAT = {"model": ADAPTER, "messages": HELLO, "max_completion_tokens": 24, "seed": 5}


class Models(unittest.TestCase):
    def test_list_and_retrieve(self):
        listed = {model.id: model for model in client.models.list()}
        for name in MODEL, ADAPTER:
            self.assertEqual(client.models.retrieve(name), listed[name])

    def test_a_saved_sampler_gives_what_tinker_samples(self):
        service = tinker.ServiceClient()
        trainer = service.create_lora_training_client(MODEL, rank=4, seed=1).result()
        tokens = EXPECTED["Tokens"]
        prompt = tinker.ModelInput.from_ints(tokens[:-1])
        inputs = {"target_tokens": tokens[1:], "weights": [1.0] * prompt.length}
        trainer.forward_backward([tinker.Datum(model_input=prompt, loss_fn_inputs=inputs)], "cross_entropy")
        trainer.optim_step(tinker.AdamParams(learning_rate=0.01))
        path = trainer.save_weights_for_sampler("saved").result().path
        greedy = tinker.SamplingParams(max_tokens=4, temperature=0)
        sampler = service.create_sampling_client(path).result()
        (want,) = sampler.sample(prompt, 1, greedy).result().sequences

        def logprobs(model):
            reply = client.completions.create(
                model=model, prompt=tokens[:-1], max_tokens=4, temperature=0, logprobs=0
            )
            return reply.choices[0].logprobs.token_logprobs

        self.assertIn(path, [model.id for model in client.models.list()])
        self.assertEqual(client.models.retrieve(path).id, path)
        self.assertEqual(logprobs(path), list(want.logprobs))
        self.assertNotEqual(logprobs(MODEL), list(want.logprobs))


class Completions(unittest.TestCase):
    def test_echoed_logprobs_are_those_of_transformers(self):
        for model, want in (MODEL, EXPECTED["Base"]), (ADAPTER, EXPECTED["Adapted"]):
            reply = lenient.completions.create(
                model=model, prompt=EXPECTED["Tokens"], echo=True, logprobs=1, max_tokens=0
            )
            first, *rest = reply.choices[0].logprobs.token_logprobs
            self.assertIsNone(first)
            for got, value in zip(rest, want, strict=True):
                self.assertAlmostEqual(got, value, delta=1e-4)

    def test_a_stream_of_several_prompts_adds_up(self):
        request = {"model": MODEL, "prompt": ["Once", "Twice é"], "n": 2, "seed": 1, "echo": True}
        whole = client.completions.create(**request)
        *chunks, last = lenient.completions.create(
            **request, stream=True, stream_options={"include_usage": True}
        )
        texts = [""] * 4
        for chunk in chunks:
            texts[chunk.choices[0].index] += chunk.choices[0].text
        self.assertEqual(texts, [choice.text for choice in whole.choices])
        self.assertTrue(texts[2].startswith("Twice é"))
        self.assertEqual((last.choices, last.usage.total_tokens), ([], whole.usage.total_tokens))


class Chat(unittest.TestCase):
    def test_the_streaming_helper_adds_up(self):
        for top in 0, 3:
            request = {**CHAT, "n": 3, "logprobs": True, "top_logprobs": top, "extra_body": {"top_k": 50}}
            whole = client.chat.completions.create(**request)
            with client.chat.completions.stream(**request, stream_options={"include_usage": True}) as stream:
                done = [event.content for event in stream if event.type == "content.done"]
                final = stream.current_completion_snapshot  # get_final_completion refuses a cut reply
            self.assertCountEqual(done, [choice.message.content for choice in whole.choices])
            for got, want in zip(final.choices, whole.choices, strict=True):
                self.assertEqual(got.message.content, want.message.content)
                self.assertEqual(got.finish_reason, want.finish_reason)
                self.assertEqual(got.logprobs.content, want.logprobs.content)
                self.assertEqual(len(got.logprobs.content[0].top_logprobs), top)
            self.assertEqual(final.usage.total_tokens, whole.usage.total_tokens)

    def test_concurrent_streams_change_nothing(self):
        async def streamed(client, seed):
            async with client.chat.completions.stream(**{**CHAT, "seed": seed}) as stream:
                return "".join([event.delta async for event in stream if event.type == "content.delta"])

        async def together():
            async with openai.AsyncOpenAI(**STRICT) as client:
                return await asyncio.gather(*(streamed(client, seed) for seed in range(8)))

        alone = [client.chat.completions.create(**{**CHAT, "seed": seed}) for seed in range(8)]
        self.assertEqual(asyncio.run(together()), [reply.choices[0].message.content for reply in alone])

    def test_a_later_turn_finds_the_first_cached(self):
        first = client.chat.completions.create(**CHAT)
        second = client.chat.completions.create(
            **{**CHAT, "messages": [*HELLO, first.choices[0].message, *HELLO]}
        )
        self.assertGreaterEqual(
            second.usage.prompt_tokens_details.cached_tokens, first.usage.prompt_tokens - 1
        )


class Errors(unittest.TestCase):
    def test_each_has_its_class_parameter_and_code(self):
        image = [{"role": "user", "content": [{"type": "image_url", "image_url": {"url": "data:,"}}]}]
        long = [{"role": "user", "content": "🙂" * 2000}]
        for change, kind, param, code in [
            ({"model": "tinker://none/sampler_weights/x"}, openai.NotFoundError, "model", "model_not_found"),
            ({"frequency_penalty": 1}, openai.BadRequestError, "frequency_penalty", "unsupported_parameter"),
            ({"messages": image}, openai.BadRequestError, "messages[0]", None),
            ({"messages": long}, openai.BadRequestError, "messages", "context_length_exceeded"),
        ]:
            for stream in False, True:
                with self.subTest(param, stream=stream):
                    with self.assertRaises(kind) as caught:
                        client.chat.completions.create(**{**CHAT, **change}, stream=stream)
                    self.assertEqual((caught.exception.param, caught.exception.code), (param, code))

    def test_another_route_names_those_that_exist(self):
        with self.assertRaisesRegex(openai.NotFoundError, "/v1/chat/completions"):
            client.responses.create(model=MODEL, input="Hello")

"""What the tests share: clients of either SDK version, data, and the proxy's controls (see proxy_test.go)."""

import asyncio
import contextlib
import functools
import io
import os
import tempfile
import time
import unittest
import urllib.request
import uuid
from pathlib import Path

import tinker
import torch
from tinker import types
from tinker._client import AsyncTinker
from tinker.cli.__main__ import main_cli

URL = os.environ["TINKER_BASE_URL"]
MODEL = os.environ["MODEL"]
NEWEST = tinker.__version__ != "0.7.0"
RANK = 4
VOCABULARY = 1000  # every fixture has at least these tokens
# Far more than anything needs, and less than the five minutes for which the SDK retries.
PATIENCE = 240


def only(condition):
    """Defines a test or a class for one SDK version, since the other has no such call."""
    return lambda test: test if condition else None


def wait(value):
    """Returns a future's result. What the old SDK returns directly, the new one returns as a future."""
    return value.result(PATIENCE) if hasattr(type(value), "result") else value


@functools.cache
def service():
    return tinker.ServiceClient()


def rest():
    return tinker.RestClient() if NEWEST else service().create_rest_client()


def low_level(call):
    """Runs call(client) on the SDK's HTTP client, for routes that no public method reaches on demand."""

    async def run():
        async with AsyncTinker(_strict_response_validation=True) as client:
            return await call(client)

    return asyncio.run(run())


def new_trainer(**options):
    return wait(service().create_lora_training_client(MODEL, **{"rank": RANK, "seed": 1, **options}))


@functools.cache
def warm_state():
    """Returns the path of a state one step old, in which neither factor of the adapter is zero."""
    trainer = new_trainer()
    train(trainer, batch(0), learning_rate=0.01)
    return wait(trainer.save_state("warm")).path


def warm_trainer():
    """Returns a trainer with warm_state's weights and a new optimizer."""
    return wait(service().create_training_client_from_state(warm_state()))


def train(trainer, data, **adam):
    futures = trainer.forward_backward(data, "cross_entropy"), trainer.optim_step(types.AdamParams(**adam))
    return [wait(future) for future in futures]


def datum(tokens, **inputs):
    return types.Datum(model_input=types.ModelInput.from_ints(tokens), loss_fn_inputs=inputs)


def batch(seed, lengths=(9, 14, 1, 23)):
    """Returns cross-entropy data with a common prefix, and weights that are negative, zero and fractional."""
    random = torch.Generator().manual_seed(seed)
    data = []
    for length in lengths:
        tokens = ([5, 6, 7, 8] + torch.randint(VOCABULARY, (length,), generator=random).tolist())[
            : length + 1
        ]
        weights = torch.randint(-2, 5, (length,), generator=random) / 4
        data.append(datum(tokens[:-1], target_tokens=tokens[1:], weights=weights))
    return data


def logprobs_of(output):
    return [row["logprobs"].data for row in output.loss_fn_outputs]


def fingerprint(trainer):
    """Returns logprobs that tell one set of weights from another."""
    return logprobs_of(wait(trainer.forward(batch(99), "cross_entropy")))


def download(path):
    """Runs `tinker checkpoint download`, and returns the folder that it makes."""
    parent = tempfile.mkdtemp()
    with contextlib.redirect_stdout(io.StringIO()):
        main_cli.main(
            ["--format", "json", "checkpoint", "download", path, "--output", parent], standalone_mode=False
        )
    (folder,) = Path(parent).iterdir()
    return folder


def export(trainer):
    return download(wait(trainer.save_weights_for_sampler(uuid.uuid4().hex)).path)


def control(command, route=""):
    with urllib.request.urlopen(f"{URL}/control/{command}?path=/api/v1/{route}") as reply:
        return int(reply.read())


def until(condition):
    deadline = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.02)


class Case(unittest.TestCase):
    @contextlib.contextmanager
    def assertRefused(self, words, route=None):
        """The call must fail as the user's error, with these words, after one request for the route."""
        before = control("count", route)
        with self.assertRaisesRegex((tinker.APIStatusError, tinker.RequestFailedError), words) as caught:
            yield
        if isinstance(caught.exception, tinker.APIStatusError):
            self.assertIn(caught.exception.status_code, (400, 404, 422))
        else:
            self.assertEqual(caught.exception.category, types.RequestErrorCategory.User)
        if route:
            self.assertEqual(control("count", route) - before, 1)

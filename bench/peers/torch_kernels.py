"""PyTorch's matmul and attention, timed and counted as in `lockstep bench kernels`. Not yet run on a GPU."""

from __future__ import annotations

import contextlib
import statistics
import time
import warnings
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel
from workload import Json, Shape

DECODE_CONTEXT = 1024
MIN_TRAINING_ROWS = 64
MAX_SEQUENCES = 256
MAX_LOGIT_ROWS = 1024

Call = Callable[[int], object]


def timing(op: str, shape: str, rows: int, flops: int, seconds: float) -> Json:
    return {"op": op, "shape": shape, "rows": rows, "seconds": seconds, "gflop_per_s": flops / seconds / 1e9}


class Kernels:
    def __init__(self, device: str, small: bool) -> None:
        self.device = device
        self.on_gpu = device == "cuda"
        self.cold_bytes = 2**20 if small else 2**28  # more than any cache holds
        self.evictor = self.random(self.cold_bytes // 2)

    def random(self, *size: int) -> Any:
        return torch.randn(*size, dtype=torch.bfloat16, device=self.device)

    def copies(self, *size: int) -> list[Any]:
        first = self.random(*size)
        return [first] + [first.clone() for _ in range(min(self.cold_bytes // first.nbytes, 64) - 1)]

    def clock(self) -> float:
        if self.on_gpu:
            torch.cuda.synchronize()
        return time.perf_counter()

    def seconds(self, call: Call) -> float:
        """Returns the time of one call: on a GPU from a graph of many, which leaves out Python's share."""
        call(0)
        started = self.clock()
        call(0)
        count = max(1, min(64, int(0.01 / (self.clock() - started))))

        def calls() -> None:
            for i in range(count):
                call(i)

        launch = calls
        if self.on_gpu:
            graph = torch.cuda.CUDAGraph()
            with torch.cuda.graph(graph):
                calls()
            launch = graph.replay
        times = []
        for _ in range(5):
            self.evictor.sum()
            started = self.clock()
            launch()
            times.append(self.clock() - started)
        return statistics.median(times) / count

    def copy_rate(self) -> float:
        """Returns GB/s, read and written."""
        target = torch.empty_like(self.evictor)
        return 2 * self.cold_bytes / self.seconds(lambda _: target.copy_(self.evictor)) / 1e9

    def timings(self, shape: Shape, row_counts: list[int]) -> Iterator[Json]:
        queries, keys = shape.query_heads * shape.head_size, shape.kv_heads * shape.head_size
        for rows in row_counts:
            yield from self.matmul("qkv", shape.hidden, queries + 2 * keys, rows)
            yield from self.matmul("out", queries, shape.hidden, rows)
            yield from self.matmul("gate-up", shape.hidden, 2 * shape.ffn, rows)
            yield from self.matmul("down", shape.ffn, shape.hidden, rows)
            yield from self.matmul("head", shape.hidden, shape.vocabulary, min(rows, MAX_LOGIT_ROWS))
            if rows <= MAX_SEQUENCES:
                yield self.decode(shape, rows)
            if rows >= MIN_TRAINING_ROWS:
                yield from self.prefill(shape, rows)

    def matmul(self, name: str, inputs: int, outputs: int, rows: int) -> Iterator[Json]:
        """Times the base weights alone. Lockstep's ops also apply an adapter."""
        weights = self.copies(outputs, inputs)
        x, y = self.random(rows, inputs), self.random(rows, outputs)
        dx, dy = torch.empty_like(x), y.clone()
        work = f"{name} {inputs}x{outputs}", rows, 2 * rows * inputs * outputs
        yield timing("Linear", *work, self.seconds(lambda i: torch.mm(x, weights[i % len(weights)].T, out=y)))
        if rows >= MIN_TRAINING_ROWS and name != "head":
            seconds = self.seconds(lambda i: torch.mm(dy, weights[i % len(weights)], out=dx))
            yield timing("LinearBackward", *work, seconds)

    def fastest_attention(self, call: Call) -> float:
        """Returns the best time of the fused back ends that accept the call."""
        times = []
        for backend in (
            SDPBackend.FLASH_ATTENTION,
            SDPBackend.CUDNN_ATTENTION,
            SDPBackend.EFFICIENT_ATTENTION,
        ):
            with contextlib.suppress(RuntimeError), warnings.catch_warnings(), sdpa_kernel(backend):
                warnings.simplefilter("ignore")
                times.append(self.seconds(call))
        return min(times) if times else self.seconds(call)

    def decode(self, shape: Shape, rows: int) -> Json:
        caches = self.copies(2, rows, shape.kv_heads, DECODE_CONTEXT, shape.head_size)
        query = self.random(rows, shape.query_heads, 1, shape.head_size)
        seconds = self.fastest_attention(lambda i: attend(query, *caches[i % len(caches)], causal=False))
        flops = 4 * DECODE_CONTEXT * query.numel()
        return timing("Attention", f"decode@{DECODE_CONTEXT} {heads(shape)}", rows, flops, seconds)

    def prefill(self, shape: Shape, rows: int) -> Iterator[Json]:
        counts = shape.query_heads, shape.kv_heads, shape.kv_heads
        qkv = [self.random(1, count, rows, shape.head_size) for count in counts]
        gradient = torch.randn_like(qkv[0])

        def both(_: int) -> object:
            # A backward pass runs on its forward's stream, so a graph has to hold the two, from new leaves.
            leaves = [tensor.detach().requires_grad_() for tensor in qkv]
            return torch.autograd.grad(attend(*leaves, causal=True), leaves, gradient)

        name, product = f"prefill {heads(shape)}", (rows + 1) * gradient.numel()
        forward = self.fastest_attention(lambda _: attend(*qkv, causal=True))
        yield timing("Attention", name, rows, 2 * product, forward)
        yield timing("Attention+AttentionBackward", name, rows, 7 * product, self.fastest_attention(both))


def attend(*qkv: Any, causal: bool) -> Any:
    return torch.nn.functional.scaled_dot_product_attention(*qkv, is_causal=causal, enable_gqa=True)


def heads(shape: Shape) -> str:
    return f"{shape.query_heads}/{shape.kv_heads}x{shape.head_size}"

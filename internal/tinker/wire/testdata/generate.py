"""Writes the protobuf messages beside this file with the real SDK. Needs tinker 0.43."""

from pathlib import Path

import numpy as np
from tinker import types
from tinker.proto import tinker_public_pb2 as pb
from tinker.proto.request_conv import forward_backward_request_to_proto


def raw(values: list[float], dtype: str) -> bytes:
    return bytes(np.array(values, dtype=dtype).tobytes())


def request() -> bytes:
    chunks = [types.EncodedTextChunk(tokens=[5]), types.EncodedTextChunk(tokens=[70000])]
    targets = types.TensorData(data=[1, 2, 3, 4], dtype="int64", shape=[2, 2])
    weights = types.TensorData(
        data=[0.1], dtype="float32", shape=[2, 2], sparse_crow_indices=[0, 0, 1], sparse_col_indices=[1]
    )
    datum = types.Datum(types.ModelInput(chunks=chunks), {"target_tokens": targets, "weights": weights})
    inputs = types.ForwardBackwardInput(data=[datum], loss_fn="dro", loss_fn_config={"beta": 0.25})
    message = forward_backward_request_to_proto(
        types.ForwardBackwardRequest(forward_backward_input=inputs, model_id="s:train:0", seq_id=300)
    )
    message.forward_only = True
    return bytes(message.SerializeToString(deterministic=True))


def forward_result() -> bytes:
    message = pb.ForwardBackwardOutput(loss_fn_output_type="ArrayRecord", metrics={"loss:sum": 1.5})
    for values, offsets, trailing in ([-1, -2, -3], [0, 8, 12], []), ([-4, -5], [0, 8], [2]):
        batch = pb.BatchedTensor(
            data=raw(values, "<f4"),
            offsets=raw(offsets, "<i8"),
            dtype=pb.DTYPE_FLOAT32,
            trailing_shape=trailing,
        )
        message.loss_fn_outputs.add(fields={"logprobs": batch}, num_datums=len(offsets) - 1)
    return bytes(message.SerializeToString(deterministic=True))


def sample_result() -> bytes:
    top = pb.TopkLogprobs(token_ids=raw([0, 9], "<i4"), logprobs=raw([-99999, -0.5], "<f4"), k=1, length=2)
    message = pb.SampleResponse(
        prompt_logprobs=raw([-1, -2], "<f4"),
        topk_prompt_logprobs=top,
        prompt_cache_hit_tokens=1,
        target_prompt_logprobs=pb.Tensor(dense=raw([-3], "<f4"), dtype=pb.DTYPE_FLOAT32, shape=[1, 1]),
    )
    message.sequences.add(
        stop_reason=pb.STOP_REASON_STOP, tokens=raw([7], "<i4"), logprobs=raw([-0.1], "<f4")
    )
    message.sequences.add(
        stop_reason=pb.STOP_REASON_LENGTH, tokens=raw([8], "<i4"), logprobs=raw([-4], "<f4")
    )
    return bytes(message.SerializeToString(deterministic=True))


for make in request, forward_result, sample_result:
    Path(__file__).with_name(f"{make.__name__}.pb").write_bytes(make())

"""What Transformers, PEFT and PyTorch's autograd compute, in float64."""

import warnings

import torch
from clients import MODEL
from peft import PeftModel
from safetensors.torch import load_file
from transformers import AutoModelForCausalLM
from transformers.utils import logging

logging.disable_progress_bar()

# What the CPU back end promises for the logprobs of bf16 checkpoints.
LOGPROB_TOLERANCE = 1e-3
# Of a tensor's gradient or update, relative to its norm.
GRADIENT_TOLERANCE = 2e-4


def load(adapter=None):
    model = AutoModelForCausalLM.from_pretrained(MODEL, dtype=torch.float64)
    if adapter is None:
        return model
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*tie_word_embeddings")
        warnings.filterwarnings("error", ".*missing adapter keys")
        return PeftModel.from_pretrained(model, adapter, is_trainable=True).double()


def parameters(model):
    """Returns the adapter's tensors by the names that they have in a file."""
    return {name.replace(".default", ""): p for name, p in model.named_parameters() if p.requires_grad}


def read(adapter):
    return {
        name: values.double() for name, values in load_file(adapter / "adapter_model.safetensors").items()
    }


def distributions(model, tokens):
    """Returns the logprobs of all tokens, after each of these."""
    return model(torch.tensor([tokens])).logits[0].log_softmax(-1)


def target_logprobs(model, datum):
    targets = datum.loss_fn_inputs["target_tokens"].to_torch()
    rows = distributions(model, datum.model_input.to_ints())
    return rows.gather(1, targets.reshape(len(rows), -1)).reshape(targets.shape)


def loss(name, logprobs, datum, config):
    inputs = {key: tensor.to_torch() for key, tensor in datum.loss_fn_inputs.items()}
    if name == "cross_entropy":
        return -(inputs["weights"] * logprobs).sum()
    gain, drift = inputs["advantages"], logprobs - inputs["logprobs"]
    if name == "dro":
        return (config["beta"] / 2 * drift**2 - gain * logprobs).sum()
    if name == "importance_sampling":
        return -(drift.exp() * gain).sum()
    low, high = {"ppo": (0.8, 1.2), "cispo": (0.0, 4.0)}[name]
    clipped = drift.exp().clamp(
        config.get("clip_low_threshold", low), config.get("clip_high_threshold", high)
    )
    if name == "ppo":
        return -torch.minimum(drift.exp() * gain, clipped * gain).sum()
    return -(clipped.detach() * gain * logprobs).sum()


def assert_logprobs(got, want):
    got = torch.as_tensor(got, dtype=torch.float64)
    torch.testing.assert_close(got, want.detach(), atol=LOGPROB_TOLERANCE, rtol=0)


def assert_tensors(got, want):
    """Compares each tensor on its own, so that a small one cannot hide. Returns the largest error."""
    assert got.keys() == want.keys(), got.keys() ^ want.keys()
    errors = {name: float((got[name] - want[name]).norm() / want[name].norm()) for name in want}
    wrong = {name: error for name, error in errors.items() if not error <= GRADIENT_TOLERANCE}
    assert not wrong, wrong
    return max(errors.values())

"""Regenerates configs.json, what Transformers makes of config files: python generate_configs.py"""

from __future__ import annotations

import copy
import json
from pathlib import Path
from typing import Any

import torch
import transformers

SMALL = {"hidden_size": 256, "num_attention_heads": 4, "num_hidden_layers": 2, "intermediate_size": 64}
QWEN = {**SMALL, "num_key_value_heads": 2}
LLAMA3 = {"factor": 32.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0}
ORIGINAL = {"original_max_position_embeddings": 8192}

CASES: dict[str, dict[str, Any]] = {
    "llama defaults": {"model_type": "llama"},
    "qwen2 defaults": {"model_type": "qwen2"},
    "qwen3 defaults": {"model_type": "qwen3"},
    "llama derives heads": {"model_type": "llama", **SMALL, "head_dim": None},
    "llama with biases": {"model_type": "llama", **SMALL, "attention_bias": True, "mlp_bias": True},
    "qwen2 has fixed biases": {"model_type": "qwen2", **QWEN, "attention_bias": True, "mlp_bias": True},
    "qwen2 with null kv heads": {"model_type": "qwen2", **SMALL, "num_key_value_heads": None},
    "qwen3 with biases": {"model_type": "qwen3", **QWEN, "attention_bias": True, "mlp_bias": True},
    "qwen3 keeps head size 128": {"model_type": "qwen3", **QWEN, "tie_word_embeddings": True},
    "old theta": {"model_type": "qwen3", **QWEN, "rope_theta": 1000000, "rope_scaling": None},
    "new theta wins": {
        "model_type": "llama",
        **SMALL,
        "rope_theta": 5000,
        "rope_parameters": {"rope_type": "default", "rope_theta": 100000.0},
    },
    "window switched off": {
        "model_type": "qwen2",
        **QWEN,
        "use_sliding_window": False,
        "sliding_window": 64,
        "max_window_layers": 0,
    },
    "window in no layer": {"model_type": "qwen2", **QWEN, "use_sliding_window": True, "sliding_window": 64},
    "old llama3": {
        "model_type": "llama",
        "max_position_embeddings": 131072,
        "rms_norm_eps": 1e-5,
        "rope_theta": 500000.0,
        "rope_scaling": {"rope_type": "llama3", **LLAMA3, **ORIGINAL},
    },
    "new llama3": {
        "model_type": "llama",
        **SMALL,
        "max_position_embeddings": 131072,
        "rope_parameters": {"rope_type": "llama3", "rope_theta": 500000.0, **LLAMA3, **ORIGINAL},
    },
    "llama3 under the oldest key": {
        "model_type": "llama",
        **SMALL,
        "rope_scaling": {"type": "llama3", **LLAMA3},
    },
}


def resolve(file: dict[str, Any]) -> dict[str, Any]:
    """Reads the shape off the modules that Transformers builds."""
    config = transformers.AutoConfig.for_model(**copy.deepcopy(file))
    with torch.device("meta"):
        model = transformers.AutoModelForCausalLM.from_config(config)
    attention, mlp = model.model.layers[0].self_attn, model.model.layers[0].mlp
    assert all(getattr(layer.self_attn, "sliding_window", None) is None for layer in model.model.layers)
    return {
        "Family": config.model_type,
        "Layers": len(model.model.layers),
        "Hidden": mlp.up_proj.in_features,
        "FFN": mlp.up_proj.out_features,
        "Vocab": model.lm_head.out_features,
        "MaxPositions": config.max_position_embeddings,
        "Heads": {
            "Query": attention.q_proj.out_features // attention.head_dim,
            "KV": attention.k_proj.out_features // attention.head_dim,
            "Dim": attention.head_dim,
        },
        "Eps": model.model.norm.variance_epsilon,
        "Tied": model.lm_head.weight is model.model.embed_tokens.weight,
        "QKNorm": hasattr(attention, "q_norm"),
        "QKVBias": attention.q_proj.bias is not None,
        "OutBias": attention.o_proj.bias is not None,
        "MLPBias": mlp.up_proj.bias is not None,
        "RopeFrequencies": type(model.model.rotary_emb)(config).inv_freq.tolist(),
    }


def main() -> None:
    lines = [json.dumps({"name": name, "file": file, "want": resolve(file)}) for name, file in CASES.items()]
    Path(__file__).with_name("configs.json").write_text("[\n" + ",\n".join(lines) + "\n]\n")


if __name__ == "__main__":
    main()

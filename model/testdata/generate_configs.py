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
MOE = {**QWEN, "model_type": "qwen3_moe", "moe_intermediate_size": 32, "num_experts_per_tok": 2}
OSS = {**QWEN, "model_type": "gpt_oss", "num_local_experts": 6}
WINDOW = {"use_sliding_window": True, "sliding_window": 64}
YARN = {"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 32768}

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
    "window in later layers": {"model_type": "qwen2", **QWEN, **WINDOW, "max_window_layers": 1},
    "layer types win": {
        "model_type": "qwen3",
        **QWEN,
        **WINDOW,
        "layer_types": ["sliding_attention", "full_attention"],
    },
    "yarn as in Qwen's model card": {
        "model_type": "qwen3",
        "max_position_embeddings": 40960,
        "rope_theta": 1000000,
        "rope_scaling": YARN,
    },
    "yarn without an original length": {
        "model_type": "qwen2",
        **QWEN,
        "rope_scaling": {"type": "yarn", "factor": 3},
    },
    "yarn without a factor": {
        "model_type": "llama",
        **SMALL,
        "max_position_embeddings": 50000,
        "rope_parameters": {**YARN, **ORIGINAL, "factor": None},
    },
    "yarn with everything": {
        "model_type": "llama",
        **SMALL,
        "rope_scaling": {
            **YARN,
            "factor": 2.7,
            "attention_factor": 0.9,
            "beta_fast": 20,
            "beta_slow": 3,
            "truncate": False,
        },
    },
    "yarn with both mscales": {
        "model_type": "qwen3",
        "rope_scaling": {**YARN, "mscale": 0.7, "mscale_all_dim": 1.3},
    },
    "yarn ignores one mscale": {"model_type": "qwen3", "rope_scaling": {**YARN, "mscale": 0.7}},
    "yarn without a ramp": {
        "model_type": "qwen3",
        "rope_scaling": {**YARN, "beta_fast": 4, "beta_slow": 4, "truncate": False},
    },
    "yarn with a ramp cut at both ends": {
        "model_type": "qwen3",
        "rope_theta": 2,
        "original_max_position_embeddings": 100,
        "rope_scaling": YARN,
    },
    "qwen3_moe defaults": {"model_type": "qwen3_moe"},
    "qwen3_moe as released": {
        "architectures": ["Qwen3MoeForCausalLM"],
        "model_type": "qwen3_moe",
        "num_hidden_layers": 48,
        "head_dim": 128,
        "max_position_embeddings": 40960,
        "max_window_layers": 48,
        "mlp_only_layers": [],
        "norm_topk_prob": True,
        "num_experts": 128,
        "rope_scaling": None,
        "rope_theta": 1000000.0,
        "sliding_window": None,
        "use_sliding_window": False,
    },
    "qwen3_moe with dense layers": {
        **MOE,
        "num_local_experts": 5,
        "num_hidden_layers": 6,
        "decoder_sparse_step": 2,
        "mlp_only_layers": [3],
    },
    "qwen3_moe with only dense layers": {**MOE, "mlp_only_layers": [0, 1], "norm_topk_prob": True},
    "qwen3_moe slides everywhere": {**MOE, **WINDOW, "max_window_layers": 28, "attention_bias": True},
    "gpt_oss defaults": {"model_type": "gpt_oss"},
    "gpt_oss as released": {
        "architectures": ["GptOssForCausalLM"],
        "model_type": "gpt_oss",
        "num_hidden_layers": 24,
        "num_local_experts": 32,
        "experts_per_token": 4,
        "initial_context_length": 4096,
        "layer_types": ["sliding_attention", "full_attention"] * 12,
        "quantization_config": {
            "quant_method": "mxfp4",
            "modules_to_not_convert": ["model.layers.*.self_attn", "model.layers.*.mlp.router", "lm_head"],
        },
        "rope_theta": 150000,
        "rope_scaling": {**YARN, "factor": 32.0, "original_max_position_embeddings": 4096, "truncate": False},
        "swiglu_limit": 7.0,
    },
    "gpt_oss of one's own": {
        **OSS,
        "attention_bias": False,
        "layer_types": ["full_attention", "sliding_attention"],
        "rope_parameters": {"rope_type": "default"},
        "swiglu_alpha": 1.5,
        "swiglu_limit": 3.0,
    },
}

# The value of kernels.MXFP4.
MXFP4 = 2


def resolve_mlps(layers: Any) -> dict[str, Any]:
    dense = [i for i, layer in enumerate(layers) if not hasattr(layer.mlp, "experts")]
    sparse = [layer.mlp for layer in layers if hasattr(layer.mlp, "experts")]
    shape: dict[str, Any] = {}
    if dense:
        up = layers[dense[0]].mlp.up_proj
        shape |= {"FFN": up.out_features, "MLPBias": up.bias is not None}
    if sparse:
        experts = sparse[0].experts
        router = getattr(sparse[0], "router", None) or sparse[0].gate
        shape |= {
            "Mixture": {"Experts": experts.num_experts, "Active": router.top_k},
            "ExpertFFN": experts.down_proj[0].numel() // router.hidden_dim,
            "DenseLayers": dense or None,
            "NormaliseRoutes": getattr(router, "norm_topk_prob", True),  # gpt-oss takes the softmax last
            "MLPBias": hasattr(experts, "down_proj_bias"),
            "GateLimit": getattr(experts, "limit", 0),
            "GateSharpness": getattr(experts, "alpha", 0),
        }
    return shape


def resolve_rope(rotary: Any) -> dict[str, Any]:
    config = rotary.config
    shape = {"MaxPositions": config.max_position_embeddings, "RopeFrequencies": rotary.inv_freq.tolist()}
    if rotary.rope_type == "yarn":
        # Transformers enforces no length. Ours is what the scaling is for, if that is more.
        rope = config.rope_parameters
        scaled = int((rope["factor"] or 0) * rope["original_max_position_embeddings"])
        shape |= {
            "MaxPositions": max(config.max_position_embeddings, scaled),
            "RopeScale": rotary.attention_scaling,
        }
    return shape


def resolve(file: dict[str, Any]) -> dict[str, Any]:
    """Reads the shape off the modules that Transformers builds."""
    config = transformers.AutoConfig.for_model(**copy.deepcopy(file))
    with torch.device("meta"):
        model = transformers.AutoModelForCausalLM.from_config(config)
    attention = model.model.layers[0].self_attn
    windows = [getattr(layer.self_attn, "sliding_window", None) or 0 for layer in model.model.layers]
    return {
        "Family": config.model_type,
        "Layers": len(model.model.layers),
        "Hidden": attention.q_proj.in_features,
        "Vocab": model.lm_head.out_features,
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
        "Windows": windows if any(windows) else None,
        "Sinks": hasattr(attention, "sinks"),
        "ExpertFormat": MXFP4 if "quantization_config" in file else 0,
        **resolve_mlps(model.model.layers),
        **resolve_rope(type(model.model.rotary_emb)(config)),
    }


def main() -> None:
    lines = [json.dumps({"name": name, "file": file, "want": resolve(file)}) for name, file in CASES.items()]
    Path(__file__).with_name("configs.json").write_text("[\n" + ",\n".join(lines) + "\n]\n")


if __name__ == "__main__":
    main()

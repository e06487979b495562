"""Regenerates selections.json, the modules that PEFT adapts: python generate_selections.py"""

from __future__ import annotations

import json
from pathlib import Path
from typing import Any

import peft
import transformers

SETTINGS: list[dict[str, Any]] = [
    {},
    {"target_modules": "all-linear", "r": 3, "lora_alpha": 7},
    {"target_modules": "all-linear", "exclude_modules": ["down_proj", "0.self_attn.q_proj"]},
    {"target_modules": ["o_proj", "proj", "query_key_value"], "r": 5, "lora_alpha": 0.5, "use_rslora": True},
    {"target_modules": ["mlp.up_proj", "1.self_attn.k_proj", "model.layers.2.mlp.down_proj"]},
    {"target_modules": r".*\.[02]\.self_attn\.[qk]_proj|q_proj"},
    {"target_modules": r"(?!.*gate)(?P<block>.*mlp)\.\w+_proj"},
    {"target_modules": ["q_proj", "up_proj"], "exclude_modules": r".*\.1\..*"},
    {"target_modules": ["q_proj", "up_proj"], "layers_to_transform": [0, 2], "layers_pattern": "layers"},
    {"target_modules": ["v_proj"], "layers_to_transform": 0},
    {"target_modules": ["v_proj"], "layers_to_transform": []},
    {"target_modules": ["v_proj", "model.layers.0.mlp.up_proj"], "layers_to_transform": [1]},
    {"target_modules": ["v_proj", "lm_head"], "layers_to_transform": [1]},
    {"target_modules": r".*(head|up_proj)"},
]


def select(settings: dict[str, Any]) -> dict[str, Any]:
    config = transformers.LlamaConfig(
        num_hidden_layers=3, hidden_size=8, intermediate_size=8, num_attention_heads=1, vocab_size=8
    )
    model = transformers.LlamaForCausalLM(config)
    peft.inject_adapter_in_model(peft.LoraConfig(**settings), model)
    adapted = {name: module for name, module in model.named_modules() if hasattr(module, "lora_A")}
    scale = next(iter(adapted.values())).scaling["default"]
    return {"settings": settings, "scale": scale, "modules": list(adapted)}


def main() -> None:
    lines = [json.dumps(select(settings)) for settings in SETTINGS]
    Path(__file__).with_name("selections.json").write_text("[\n" + ",\n".join(lines) + "\n]\n")


if __name__ == "__main__":
    main()

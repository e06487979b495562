"""Regenerates the adapters in experts/ that belong to the installed PEFT: python generate_experts.py

Run it with PEFT 0.22.0 and 0.19.0 on Transformers 5.27.1, and with PEFT 0.18.1 on Transformers 4.57.3.
Beside each adapter, changes.safetensors has what merging it adds to each projection's outputs for one input.
"""

from __future__ import annotations

import re
import tempfile
from pathlib import Path
from typing import Any

import peft
import safetensors.torch
import torch
import transformers

BOTH = ["mlp.experts.gate_up_proj", "mlp.experts.down_proj"]
MLP = ["gate_proj", "up_proj", "down_proj"]
CASES: dict[str, dict[str, dict[str, Any]]] = {
    "0.22.0": {
        "qwen3_moe.parameters": {"target_modules": ["q_proj"], "target_parameters": BOTH},
        "gpt_oss.parameters": {"target_modules": "all-linear", "target_parameters": BOTH},
        "gpt_oss.some_layers": {
            "target_modules": [],
            "target_parameters": ["0.mlp.experts.gate_up_proj", "1.mlp.experts.down_proj"],
        },
        "gpt_oss.lower_rank": {
            "target_modules": ["v_proj"],
            "target_parameters": BOTH,
            "rank_pattern": {"down_proj": 1},
        },
        "qwen3_moe.modules": {"target_modules": ["o_proj", *MLP]},
        "qwen3_moe.all_linear": {"target_modules": "all-linear"},
        "qwen3_moe.rslora": {"target_modules": MLP, "use_rslora": True},
    },
    "0.19.0": {
        "qwen3_moe.swapped": {"target_modules": ["q_proj"], "target_parameters": BOTH},
        "gpt_oss.swapped": {"target_modules": ["q_proj"], "target_parameters": BOTH},
    },
    "0.18.1": {
        "qwen3_moe.per_expert": {"target_modules": ["k_proj", *MLP]},
        "qwen3_moe.some_experts": {
            "target_modules": r".*\.1\.mlp\.experts\.[02]\.(up|down)_proj",
            "use_rslora": True,
        },
        "gpt_oss.older": {"target_modules": ["q_proj"], "target_parameters": BOTH},
    },
}


def tiny_model(family: str) -> Any:
    sizes = {
        "num_hidden_layers": 2,
        "hidden_size": 8,
        "num_attention_heads": 2,
        "num_key_value_heads": 1,
        "head_dim": 8,
    }
    if family == "gpt_oss":  # whose down_proj is square, as in the published models
        sizes |= {"num_local_experts": 3, "intermediate_size": 8}
    else:
        sizes |= {"num_experts": 3, "moe_intermediate_size": 16}
    config = transformers.AutoConfig.for_model(family, vocab_size=8, num_experts_per_tok=2, **sizes)
    return transformers.AutoModelForCausalLM.from_config(config).double()


def outputs(model: Any) -> dict[str, torch.Tensor]:
    """Returns each projection's outputs for the input 1, 1/2, 1/3...: by expert, gate before up."""
    parts: dict[str, list[torch.Tensor]] = {}
    for name, weight in model.state_dict().items():
        if not name.endswith(("_proj", "_proj.weight")):
            continue
        if weight.dim() == 3 and model.config.model_type == "gpt_oss":
            weight = weight.transpose(1, 2)
            if name.endswith("gate_up_proj"):
                weight = torch.cat([weight[:, 0::2], weight[:, 1::2]], dim=1)
        fused = re.sub(r"experts\.\d+\.(gate|up)_", "experts.gate_up_", name.removesuffix(".weight"))
        probe = 1 / torch.arange(1, weight.shape[-1] + 1, dtype=torch.float64)
        parts.setdefault(re.sub(r"experts\.\d+\.", "experts.", fused), []).append((weight @ probe).flatten())
    return {name: torch.cat(values) for name, values in parts.items()}


def generate(folder: Path, settings: dict[str, Any]) -> None:
    torch.manual_seed(0)
    base = tiny_model(folder.stem)
    before = outputs(base)
    model = peft.get_peft_model(
        base.float(), peft.LoraConfig(r=2, lora_alpha=3, init_lora_weights=False, **settings)
    )
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as saved:
        model.save_pretrained(saved)
        for file in Path(saved).glob("adapter_*"):
            (folder / file.name).write_bytes(file.read_bytes())
    after = outputs(model.double().merge_and_unload())
    changes = {
        name: (after[name] - before[name]).float() for name in before if not after[name].equal(before[name])
    }
    safetensors.torch.save_file(changes, folder / "changes.safetensors")


def main() -> None:
    for name, settings in CASES[peft.__version__].items():
        generate(Path(__file__).with_name("experts") / name, settings)


if __name__ == "__main__":
    main()

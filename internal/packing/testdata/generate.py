"""Regenerates expected.safetensors with bitsandbytes and Transformers: HF_HUB_OFFLINE=1 python generate.py"""

from __future__ import annotations

from pathlib import Path
from typing import Any

import bitsandbytes.functional as bnb
import torch
from safetensors.torch import save_file
from transformers.integrations.mxfp4 import convert_moe_packed_tensors

BLOCK = 64
STORED: dict[str, tuple[tuple[int, int], dict[str, Any]]] = {
    "plain": ((5, 128), {}),
    "nested": ((91, 192), {"compress_statistics": True}),  # more than 256 blocks
    "wide": ((7, 192), {"blocksize": 256, "compress_statistics": True}),
    "ragged": ((7, 45), {}),
    "as_bf16": ((4, 64), {"quant_storage": torch.bfloat16}),
    "narrow": ((2, 64), {"blocksize": 32}),
    "fp4": ((2, 64), {"quant_type": "fp4"}),
}


def hard_blocks() -> torch.Tensor:
    """Returns blocks with weights on and beside every tie, at scales from zero to the largest."""
    levels = bnb.get_4bit_type("nf4", device="cpu")
    ties = (levels[:-1] + levels[1:]) / 2
    block = torch.cat(
        [levels, ties, ties.nextafter(ties + 1), ties.nextafter(ties - 1), torch.tensor([-0.0] * 3)]
    )
    extremes = [0, 1e-45, 1e-42, 9e-39, 1e-38, 1.1e-38, 1.2e-38, 1, 3, 1e38, torch.finfo().max]
    scales = torch.cat([torch.tensor(extremes), torch.randn(21).exp()])
    ordinary = (torch.randn(32, BLOCK) * 0.02).bfloat16().float()
    return torch.cat([scales[:, None] * block, ordinary, -ordinary[:1].abs()])


def quantized(name: str, values: torch.Tensor, **options: Any) -> dict[str, torch.Tensor]:
    """Returns the tensors that a checkpoint has for a weight, and what they decode to."""
    codes, state = bnb.quantize_4bit(values, **{"quant_type": "nf4", "blocksize": BLOCK, **options})
    parts = {f"{name}.{key}": part.clone() for key, part in state.as_dict(packed=True).items()}
    return {name: codes, f"decoded.{name}": bnb.dequantize_4bit(codes, state).contiguous(), **parts}


def mxfp4() -> dict[str, torch.Tensor]:
    scales = torch.tensor([[[0, 1, 2], [120, 127, 130], [200, 251, 252]]], dtype=torch.uint8)
    codes = torch.randint(256, (*scales.shape, 16), dtype=torch.uint8)
    decoded = convert_moe_packed_tensors(codes, scales, dtype=torch.float32).transpose(1, 2).contiguous()
    return {"mxfp4": codes, "mxfp4.scales": scales, "decoded.mxfp4": decoded}


def main() -> None:
    torch.manual_seed(0)
    hard = hard_blocks()
    tensors = {"original.hard": hard, **quantized("hard", hard), **mxfp4()}
    for name, (shape, options) in STORED.items():
        tensors |= quantized(name, torch.randn(shape) * torch.rand(shape[0], 1), **options)
    save_file(tensors, Path(__file__).parent / "expected.safetensors")


if __name__ == "__main__":
    main()

"""Writes the inputs of the CPU comparison: prepare.py FOLDER MODEL WORKLOAD."""

from __future__ import annotations

import json
import shutil
import sys
from pathlib import Path

import gguf
import huggingface_hub
import safetensors.torch
import torch
import transformers
from checkpoint import conversations, write_checkpoint
from workload import GRPO, REWARD_MAX_LENGTH, SHAPES


def place_model(model: str, folder: Path) -> None:
    if model in SHAPES:
        write_checkpoint(SHAPES[model], folder)
    elif Path(model).is_dir():
        folder.symlink_to(Path(model).resolve())
    else:
        patterns = ["*.json", "*.jinja", "*.txt", "model*.safetensors"]
        folder.symlink_to(huggingface_hub.snapshot_download(model, allow_patterns=patterns))


def write_gguf(folder: Path, path: Path, dtype: torch.dtype) -> None:
    """Writes the weights for timing only: there is no tokenizer, and Llama's heads are not reordered."""
    config = transformers.AutoConfig.from_pretrained(folder)
    head_size = getattr(config, "head_dim", config.hidden_size // config.num_attention_heads)
    writer = gguf.GGUFWriter(path, config.model_type)
    writer.add_block_count(config.num_hidden_layers)
    writer.add_context_length(config.max_position_embeddings)
    writer.add_embedding_length(config.hidden_size)
    writer.add_feed_forward_length(config.intermediate_size)
    writer.add_head_count(config.num_attention_heads)
    writer.add_head_count_kv(config.num_key_value_heads)
    writer.add_key_length(head_size)
    writer.add_value_length(head_size)
    writer.add_layer_norm_rms_eps(config.rms_norm_eps)
    writer.add_rope_freq_base(config.rope_parameters["rope_theta"])
    writer.add_vocab_size(config.vocab_size)
    writer.add_tokenizer_model("none")

    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH[config.model_type.upper()], config.num_hidden_layers)
    stored = gguf.GGMLQuantizationType.BF16 if dtype == torch.bfloat16 else gguf.GGMLQuantizationType.F16
    for shard in sorted(folder.glob("model*.safetensors")):
        for key, tensor in safetensors.torch.load_file(shard).items():
            name = names.get_name(key, try_suffixes=(".weight", ".bias"))
            if tensor.dim() == 1:
                writer.add_tensor(name, tensor.float().numpy())
            else:
                writer.add_tensor(name, tensor.to(dtype).view(torch.int16).numpy(), raw_dtype=stored)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def main() -> None:
    inputs, model, work = Path(sys.argv[1]), sys.argv[2], GRPO[sys.argv[3]]
    # The folder gets its name last, so that an interrupted attempt is never taken for a whole one.
    partial = inputs.with_name(inputs.name + ".partial")
    shutil.rmtree(partial, ignore_errors=True)
    partial.mkdir(parents=True)
    place_model(model, partial / "model")
    write_gguf(partial / "model", partial / "f16.gguf", torch.float16)
    write_gguf(partial / "model", partial / "bf16.gguf", torch.bfloat16)
    rows = [
        {"messages": messages, "rewards": ["length"], "metadata": {"max_length": REWARD_MAX_LENGTH}}
        for messages in conversations(partial / "model", work.prompts * work.steps, work.prompt_tokens)
    ]
    (partial / "train.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    partial.rename(inputs)


if __name__ == "__main__":
    main()

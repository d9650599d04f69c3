#!/usr/bin/env python3
"""Writes two models with random weights, for timing only.

OUT/cat is a CAT of the released shape, saved as its authors save one. OUT/dense is a Llama of the
shape of their dense baseline, which llama.cpp's convert_hf_to_gguf.py turns into the peers' model.
"""

import argparse
import json
import shutil
from dataclasses import dataclass
from pathlib import Path

import torch
import transformers

VOCABULARY, PADDED_VOCABULARY, END_TOKEN = 50257, 50432, 50256
CONTEXT, LARGEST_CHUNK, HEAD_SIZE = 4096, 32, 64


@dataclass(frozen=True)
class Stack:
    width: int
    layers: int
    hidden: int


DECODER = Stack(width=2048, layers=12, hidden=5632)
COMPRESSOR = Stack(width=1024, layers=3, hidden=2816)
DENSE = Stack(width=1024, layers=12, hidden=2816)


def matrix(rows: int, columns: int) -> torch.Tensor:
    return torch.empty(rows, columns).normal_(std=columns**-0.5)


def stack_weights(stack: Stack) -> dict[str, torch.Tensor]:
    width = stack.width
    weights = {"wte": torch.randn(PADDED_VOCABULARY, width), "norm": torch.ones(width)}
    for layer in range(stack.layers):
        block = {
            "attention_norm": torch.ones(width),
            "attention.wqkv": matrix(3 * width, width),
            "attention.q_norm": torch.ones(HEAD_SIZE),
            "attention.k_norm": torch.ones(HEAD_SIZE),
            "attention.wo": matrix(width, width),
            "ffn_norm": torch.ones(width),
            "feed_forward.fc_1": matrix(stack.hidden, width),
            "feed_forward.fc_2": matrix(stack.hidden, width),
            "feed_forward.proj": matrix(width, stack.hidden),
        }
        weights |= {f"layers.{layer}.{name}": tensor for name, tensor in block.items()}
    return weights


def write_cat(folder: Path, tokenizer: Path) -> None:
    chunk_sizes = LARGEST_CHUNK.bit_length()
    compressor = stack_weights(COMPRESSOR) | {
        "pos_tokens": torch.randn(CONTEXT, COMPRESSOR.width),
        "adaptive_token": torch.randn(chunk_sizes, COMPRESSOR.width),
        "proj_fx": matrix(DECODER.width, LARGEST_CHUNK * COMPRESSOR.width),
    }
    weights = stack_weights(DECODER) | {
        "dummy_fx": torch.randn(chunk_sizes, DECODER.width),
        "seperator": torch.randn(1, DECODER.width),
        "output": matrix(PADDED_VOCABULARY, DECODER.width),
    }
    weights |= {f"f.{name}": tensor for name, tensor in compressor.items()}
    folder.mkdir(parents=True, exist_ok=True)
    torch.save({f"{name}.weight": t for name, t in weights.items()}, folder / "state_dict.pt")
    shutil.copyfile(tokenizer, folder / "tokenizer.json")
    print(f"{folder}: {sum(t.numel() for t in weights.values()) / 1e6:.0f} M parameters")


def write_dense(folder: Path, tokenizer: Path) -> None:
    config = transformers.AutoConfig.for_model(
        "llama",
        vocab_size=VOCABULARY,
        hidden_size=DENSE.width,
        intermediate_size=DENSE.hidden,
        num_hidden_layers=DENSE.layers,
        num_attention_heads=DENSE.width // HEAD_SIZE,
        max_position_embeddings=CONTEXT,
        rms_norm_eps=1e-5,
        bos_token_id=END_TOKEN,
        eos_token_id=END_TOKEN,
    )
    model = transformers.LlamaForCausalLM._from_config(config, dtype=torch.bfloat16)
    model.save_pretrained(folder)
    definition = json.loads(tokenizer.read_bytes())
    definition["model"]["type"] = "BPE"  # GPT-2's file predates the key, and the converter needs it
    (folder / "tokenizer.json").write_text(json.dumps(definition))
    (folder / "tokenizer_config.json").write_text(
        '{"tokenizer_class": "PreTrainedTokenizerFast", "eos_token": "<|endoftext|>"}\n'
    )
    print(f"{folder}: {model.num_parameters() / 1e6:.0f} M parameters")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tokenizer", type=Path, required=True, help="GPT-2's tokenizer.json")
    parser.add_argument("--out", type=Path, required=True, help="a folder; takes 4.5 GB")
    arguments = parser.parse_args()
    if not arguments.tokenizer.is_file():
        parser.error(f"{arguments.tokenizer} is not a file")
    torch.manual_seed(0)
    write_cat(arguments.out / "cat", arguments.tokenizer)
    write_dense(arguments.out / "dense", arguments.tokenizer)


if __name__ == "__main__":
    main()

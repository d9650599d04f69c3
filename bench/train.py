#!/usr/bin/env python3
"""Times `catd train` against the CAT authors' PyTorch model, in float32 on the same threads.

Both train the same shape with AdamW and clipping, a step at each chunk size in turn. The authors'
code is written for GPUs, so two things are replaced: Liger's kernels, which are off by default but
imported, and flex attention, which has no backward pass on a CPU. PyTorch's fused attention takes
their mask instead; the masks are built before the clock starts.
"""

import argparse
import contextlib
import functools
import importlib
import io
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any
from unittest import mock

import torch
from servers import processor_name

WIDTH, LAYERS, COMPRESSOR_WIDTH, COMPRESSOR_LAYERS = 256, 4, 128, 1
VOCABULARY, BATCH, CONTEXT, HEAD_SIZE = 4096, 8, 512, 64
CHUNK_POWERS = (2, 3, 4, 5)


def import_authors(folder: Path) -> Any:
    sys.path.insert(0, str(folder))
    sys.dont_write_bytecode = True
    for name in ("", ".transformers", ".ops", ".ops.swiglu"):
        sys.modules["liger_kernel" + name] = mock.MagicMock()
    with mock.patch("torch.compile"):
        blocks: Any = importlib.import_module("transformer")
        cat: Any = importlib.import_module("cat_transformer_adaptive")

    def dense_mask(rule: Any, **sizes: int) -> Any:
        rows = torch.arange(sizes["Q_LEN"])
        return rule(None, None, rows[:, None], rows[None, :])

    def attend(query: Any, key: Any, value: Any, block_mask: Any, **_: bool) -> Any:
        return torch.nn.functional.scaled_dot_product_attention(query, key, value, block_mask)

    cat.get_cat_mask = functools.cache(cat.get_cat_mask)
    cat.create_block_mask = functools.cache(dense_mask)
    blocks.flex_attention_compiled = attend
    return cat


class Authors:
    def __init__(self, folder: Path) -> None:
        cat = import_authors(folder)
        self.decoder, self.compressor = (
            cat.CAT_Config(
                dim=width,
                n_layer=layers,
                n_head=width // HEAD_SIZE,
                dim_fx=WIDTH,
                vocab_size=VOCABULARY,
                block_size=CONTEXT,
                chunk_size=2 ** max(CHUNK_POWERS),
                use_qk_norm=True,
            )
            for width, layers in ((WIDTH, LAYERS), (COMPRESSOR_WIDTH, COMPRESSOR_LAYERS))
        )
        with contextlib.redirect_stdout(io.StringIO()):
            self.model = cat.CAT_Transformer(self.decoder, self.compressor)
            self.model.setup_cache(torch.device("cpu"))
        self.optimizer = torch.optim.AdamW(
            self.model.parameters(), betas=(0.9, 0.95), weight_decay=0.1, fused=True
        )
        for power in CHUNK_POWERS:
            rows = CONTEXT + 2 * (CONTEXT >> power) + 2
            cat.create_block_mask(
                cat.get_cat_mask(2 + 2**power), B=None, H=None, Q_LEN=rows, KV_LEN=rows
            )
        self.step(min(CHUNK_POWERS))  # the largest step, so that its memory is touched

    def step(self, power: int) -> None:
        tokens = torch.randint(VOCABULARY, (BATCH, CONTEXT + 1))
        self.model(tokens[:, :-1].contiguous(), tokens[:, 1:].contiguous(), power).backward()
        torch.nn.utils.clip_grad_norm_(self.model.parameters(), 1)
        self.optimizer.step()
        self.optimizer.zero_grad()

    def tokens_per_second(self) -> float:
        start = time.perf_counter()
        for power in CHUNK_POWERS:
            self.step(power)
        return len(CHUNK_POWERS) * BATCH * CONTEXT / (time.perf_counter() - start)


def time_catd(arguments: argparse.Namespace, authors: Authors) -> tuple[float, str]:
    """Returns tokens a second, the first step included, and OpenBLAS's name for the core."""
    with tempfile.TemporaryDirectory() as folder:
        options = {
            "text": arguments.text,
            "out": folder,
            "threads": arguments.threads,
            "steps": len(CHUNK_POWERS),
            "chunk-sizes": ",".join(str(2**power) for power in CHUNK_POWERS),
            "width": WIDTH,
            "layers": LAYERS,
            "hidden": authors.decoder.intermediate_size,
            "compressor-width": COMPRESSOR_WIDTH,
            "compressor-layers": COMPRESSOR_LAYERS,
            "compressor-hidden": authors.compressor.intermediate_size,
            "vocabulary": VOCABULARY,
            "batch": BATCH,
            "context": CONTEXT,
        }
        command = [arguments.catd, "train", *(f"--{key}={value}" for key, value in options.items())]
        result = subprocess.run(command, capture_output=True, text=True, check=False)
    if result.returncode:
        sys.exit(result.stderr)
    if f"vocabulary {VOCABULARY}\n" not in result.stdout:
        sys.exit(f"{arguments.text} is too small to learn {VOCABULARY} tokens from")
    speeds = re.findall(r"^ +\d+:\d\d +\d+:\d\d +\d+ +\d+ +(\d+)", result.stdout, re.MULTILINE)
    return float(speeds[-1]), re.findall(r"OpenBLAS core (\w+)", result.stdout)[0]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("authors", type=Path, help="a clone of rajesh-lab/cat-transformer")
    parser.add_argument("--text", required=True, help="half a megabyte of prose or more")
    parser.add_argument("--catd", default="build/catd")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_args()
    torch.set_num_threads(arguments.threads)
    authors = Authors(arguments.authors)
    print(f"{processor_name()}, {arguments.threads} threads, PyTorch {torch.__version__}")
    for _ in range(arguments.rounds):
        ours, core = time_catd(arguments, authors)
        theirs = authors.tokens_per_second()
        print(
            f"tokens a second: catd {ours:.0f} (OpenBLAS core {core}), "
            f"PyTorch {theirs:.0f}: {ours / theirs:.2f} times"
        )


if __name__ == "__main__":
    main()

"""Writes this folder: small torch.save files that have what the conformance files lack."""

import fractions
import zipfile
from pathlib import Path
from unittest import mock

import torch

HERE = Path(__file__).parent


def views() -> dict[str, torch.Tensor]:
    """Views of one storage, whose element i is i."""
    grid = torch.arange(48.0).reshape(6, 8)
    return {
        "whole": grid,
        "block": grid[1:4, 2:7],
        "transposed": grid.T,
        "stepped": grid[::2, 1::3],
        "column": grid[:, 5],
        "half": grid.half().T[1:],
        "bfloat": grid.bfloat16()[2:],
    }


def bare_cat() -> dict[str, torch.Tensor]:
    """Tied, with grouped queries, no QK-norm and no layers in the compressor."""
    shapes = {
        "f.wte": (10, 2),
        "f.pos_tokens": (24, 2),
        "f.adaptive_token": (4, 2),
        "f.norm": (2,),
        "f.proj_fx": (4, 16),
        "dummy_fx": (4, 4),
        "seperator": (1, 4),
        "wte": (10, 4),
        "norm": (4,),
        "layers.0.attention_norm": (4,),
        "layers.0.attention.wqkv": (256, 4),
        "layers.0.attention.wo": (4, 128),
        "layers.0.ffn_norm": (4,),
        "layers.0.feed_forward.fc_1": (6, 4),
        "layers.0.feed_forward.fc_2": (6, 4),
        "layers.0.feed_forward.proj": (4, 6),
    }
    weights = {name: torch.randn(shape).half() for name, shape in shapes.items()}
    weights["output"] = weights["wte"]
    return {f"module._orig_mod.{name}.weight": weight for name, weight in weights.items()}


def repack(name: str, compression: int) -> None:
    with (
        zipfile.ZipFile(HERE / "views.pt") as source,
        zipfile.ZipFile(HERE / name, "w", compression) as target,
    ):
        for entry in source.infolist():
            target.writestr(zipfile.ZipInfo(entry.filename), source.read(entry), compression)


def main() -> None:
    torch.manual_seed(0)
    torch.save(views(), HERE / "views.pt")
    parameters = {name: torch.nn.Parameter(view) for name, view in views().items()}
    torch.save(parameters, HERE / "parameters.pt", pickle_protocol=4)
    torch.save(bare_cat(), HERE / "bare_cat.pt")
    torch.save({"ratio": fractions.Fraction(1, 3)}, HERE / "foreign.pt")
    torch.save({"model": views(), "losses": [2.5, 2.25]}, HERE / "nested.pt")
    torch.save({"wide": torch.ones(1).expand(100_000, 100_000)}, HERE / "expanded.pt")
    torch.save({"double": torch.ones(2).double()}, HERE / "double.pt")
    repack("compressed.pt", zipfile.ZIP_DEFLATED)
    # Every size and offset goes in a zip64 field, as in a file past 4 GB.
    with mock.patch("zipfile.ZIP64_LIMIT", 0):
        repack("zip64.pt", zipfile.ZIP_STORED)


if __name__ == "__main__":
    main()

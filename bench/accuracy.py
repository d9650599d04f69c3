#!/usr/bin/env python3
"""Prints the mean KL divergence from float32 of catd's and a peer's quantized weights and cache.

Each engine is compared with its own float32 mode, on the same token ids: the text is cut into
windows, and the predictions made in the second half of each are scored. The peer tokenizes, and
catd is given its ids.
"""

import argparse
import array
import contextlib
import json
import re
import shlex
import struct
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

from servers import located


@dataclass(frozen=True)
class Divergence:
    name: str
    mean: float
    standard_error: float
    same_top: float


def run(*command: object) -> str:
    """Returns what the command printed on stdout, then on stderr."""
    words = [str(word) for word in command]
    done = subprocess.run(words, capture_output=True, text=True, errors="replace", check=False)
    if done.returncode:
        sys.exit(f"{words[0]} failed:\n{done.stderr[-2000:]}")
    return done.stdout + done.stderr


def run_peer(arguments: argparse.Namespace, model: str, *flags: object) -> str:
    return run(
        *(arguments.perplexity, "-m", model, "-t", arguments.threads),
        *("-c", arguments.length, "-b", arguments.length, "--chunks", arguments.windows, *flags),
    )


def write_reference(arguments: argparse.Namespace, logits: Path) -> list[int]:
    """Stores the peer's float32 log-probabilities, and returns the token ids stored with them."""
    exact = ("-fa", "off")  # the cache stays float16: ik_llama.cpp refuses float32 values
    text = ("-f", arguments.text, "--no-escape")
    run_peer(arguments, arguments.reference, *exact, *text, "--kl-divergence-base", logits)
    with logits.open("rb") as file:
        _, length, _, windows = struct.unpack("=8s3i", file.read(20))
        ids = array.array("i")
        ids.fromfile(file, length * windows)
    return list(ids)


def measure_peer(arguments: argparse.Namespace, model: str, logits: Path) -> Divergence:
    flags = shlex.split(arguments.peer_flags)
    output = run_peer(arguments, model, *flags, "--kl-divergence", "--kl-divergence-base", logits)
    mean = re.search(r"Mean\s+KLD:\s*(\S+)\s*±\s*(\S+)", output)
    same = re.search(r"Same top p:\s*([\d.]+)", output)
    if not mean or not same:
        sys.exit(f"no KL divergence in the peer's output:\n{output[-2000:]}")
    name = " ".join(["peer,", Path(model).name, *flags])
    return Divergence(name, float(mean[1]), float(mean[2]), float(same[1]) / 100)


def measure_catd(
    arguments: argparse.Namespace, weights: str, source: tuple[str, Path], report: Path
) -> Divergence:
    run(
        *(arguments.catd, "eval", "--kl", "--model", arguments.model, "--weights", weights),
        *("--threads", arguments.threads, "--chunk-sizes", 1, *source, "--json", report),
        *("--lengths", arguments.length, "--contexts", arguments.windows),
    )
    found = json.loads(report.read_text())
    name = f"catd, {found['weights']} weights, {found['kv']} cache"
    return Divergence(name, found["kl"], found["kl_standard_error"], found["same_top"])


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--text", type=located, required=True)
    parser.add_argument("--catd", type=located, help="the program")
    parser.add_argument("--model", type=located, help="catd's model")
    parser.add_argument("--weights", nargs="+", default=["int8"], help="catd's formats")
    parser.add_argument("--perplexity", type=located, help="the peer's llama-perplexity")
    parser.add_argument("--reference", type=located, help="the model as float32 GGUF")
    parser.add_argument("--gguf", type=located, nargs="+", default=[], help="its quantized forms")
    parser.add_argument("--peer-flags", default="", help="for example --peer-flags='-ctk q8_0'")
    parser.add_argument("--windows", type=int, default=4)
    parser.add_argument("--length", type=int, default=1024, help="tokens in a window")
    parser.add_argument("--threads", type=int, default=2)
    arguments = parser.parse_args()
    if not (arguments.catd or arguments.perplexity):
        parser.error("give --catd, --perplexity or both")
    if arguments.catd and not arguments.model:
        parser.error("--catd needs --model")
    if arguments.perplexity and not (arguments.reference and arguments.gguf):
        parser.error("--perplexity needs --reference and --gguf")
    return arguments


def main() -> None:
    arguments = parse_arguments()
    results: list[Divergence] = []
    # The peer leaves a log file in its working folder.
    with tempfile.TemporaryDirectory() as name, contextlib.chdir(name):
        folder, source = Path(name), ("--text", arguments.text)
        if arguments.perplexity:
            logits, source = folder / "logits", ("--token-ids", folder / "ids")
            source[1].write_text(" ".join(map(str, write_reference(arguments, logits))))
            results += [measure_peer(arguments, model, logits) for model in arguments.gguf]
        for weights in arguments.weights if arguments.catd else []:
            results.append(measure_catd(arguments, weights, source, folder / "report.json"))
    print("| | Mean KL from float32 | Standard error | Same top token |\n|---|---|---|---|")
    for row in results:
        print(f"| {row.name} | {row.mean:.5f} | {row.standard_error:.5f} | {row.same_top:.1%} |")


if __name__ == "__main__":
    main()

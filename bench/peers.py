#!/usr/bin/env python3
"""Times catd against ik_llama.cpp and llama.cpp over HTTP, and prints a table of tokens a second.

A row is prefill:TOKENS, decode:TOKENS (one stream after a prompt that long) or
decode:STREAMSxTOKENS. Each prompt length gets fresh servers, sized for it. They take turns, one
busy at a time, and every round starts with another. Prefill is timed to the first token of a prompt
that no cache has seen. Decode is timed only while every stream is decoding.
"""

import argparse
import contextlib
import json
import os
import random
import re
import shlex
import statistics
import sys
from collections import defaultdict
from dataclasses import dataclass, field
from pathlib import Path

from servers import HOST, Server, Stream, complete, located, processor_name, serving

DEFAULT_ROWS = (
    "prefill:512 prefill:2048 prefill:8000 decode:32 decode:2048 decode:8000 "
    "decode:16x128 decode:16x1024"
)
# The fastest of those tried; README.md lists the others. Each is a column.
IK_CACHE = " -ctk bf16 -ctv bf16" if "avx512_bf16" in Path("/proc/cpuinfo").read_text() else ""
PEER_FLAGS = {"ik": ["-fa on -rtr" + IK_CACHE, "-fa on -rtr -ctk q8_0"], "llama": ["-fa on"]}
PEER_NAMES = {"ik": "ik_llama.cpp", "llama": "llama.cpp"}
WORD_IDS = range(300, 4000)  # whole ASCII words and parts of words, in the usual vocabularies
HOPELESS = 1.5  # a peer this many times slower than the fastest is timed only once


@dataclass(frozen=True)
class Row:
    kind: str
    streams: int
    tokens: int

    def __str__(self) -> str:
        if self.kind == "prefill":
            return f"Prefill of {self.tokens:,}"
        if self.streams == 1:
            return f"Decode after {self.tokens:,}"
        return f"{self.streams} streams' decode after {self.tokens:,} each"


def parse_row(text: str) -> Row:
    match = re.fullmatch(r"(prefill|decode):(?:([1-9]\d*)x)?([1-9]\d*)", text)
    if not match or (match[1] == "prefill" and match[2]):
        raise argparse.ArgumentTypeError(f"{text}: expected prefill:N, decode:N or decode:SxN")
    return Row(match[1], int(match[2] or 1), int(match[3]))


@dataclass
class Results:
    """By contestant's name, then by row."""

    rates: dict[str, dict[Row, list[float]]] = field(default_factory=dict)
    megabytes: dict[str, dict[Row, float]] = field(default_factory=dict)

    def median(self, name: str, row: Row) -> float:
        return statistics.median(self.rates[name][row])

    def best_peer(self, row: Row) -> float:
        peers = [name for name in self.rates if not name.startswith("catd")]
        return max((self.median(name, row) for name in peers), default=0)


@dataclass(frozen=True)
class Contestant:
    name: str
    server: Server
    chunk_size: int = 0  # 0 for a peer

    def own_fields(self, slot: int) -> dict[str, object]:
        if self.chunk_size:
            return {"chunk_size": self.chunk_size}
        # ik_llama.cpp's ignore_eos bans one end token, and SmolLM2 has another with id 0.
        return {"id_slot": slot, "logit_bias": [[0, False]]}

    def generate(self, prompts: list[list[int]], new_tokens: int) -> list[Stream]:
        bodies: list[dict[str, object]] = [
            {"prompt": prompt, "max_tokens": new_tokens, "temperature": 0, "ignore_eos": True}
            | self.own_fields(slot)
            for slot, prompt in enumerate(prompts)
        ]
        streams = complete(self.server, bodies)
        for stream in streams:
            done = stream.usage("prompt_tokens"), stream.usage("completion_tokens")
            if done != (len(prompts[0]), new_tokens):
                sys.exit(f"{self.name} read {done[0]} tokens and wrote {done[1]}, not as asked")
        return streams


def start_all(
    stack: contextlib.ExitStack, arguments: argparse.Namespace, row: Row
) -> list[Contestant]:
    contestants, threads = [], str(arguments.threads)
    if arguments.catd:
        command = [arguments.catd, "serve", "--model", arguments.model, "--threads", threads]
        command += ["--listen", HOST + ":{port}", *shlex.split(arguments.catd_flags)]
        server = stack.enter_context(serving(command))
        for size in arguments.chunk_size:
            name = "catd" if arguments.chunk_size == [1] else f"catd, chunk size {size}"
            contestants.append(Contestant(name, server, size))
    slot_tokens = ((row.tokens + new_tokens_for(arguments, row)) // 256 + 1) * 256
    for peer, name in PEER_NAMES.items():
        program, choices = getattr(arguments, peer), getattr(arguments, f"{peer}_flags")
        for flags in (choices or PEER_FLAGS[peer]) if program else []:
            command = [program, "-m", arguments.gguf, "--host", HOST, "--port", "{port}"]
            command += ["-t", threads, "-np", str(row.streams), "--cache-ram", "0"]
            command += ["-c", str(row.streams * slot_tokens), *shlex.split(flags)]
            server = stack.enter_context(serving(command))
            contestants.append(Contestant(f"{name} `{flags}`", server))
    return contestants


def new_tokens_for(arguments: argparse.Namespace, row: Row) -> int:
    return int(arguments.new_tokens or (64 if row.streams == 1 else 32))


def decode_rate(streams: list[Stream]) -> float:
    """The sum of the streams' rates between the last one's first token and the first one's last."""
    arrivals = [stream.text_times() for stream in streams]
    start = max(min(times, default=float("inf")) for times in arrivals)
    end = min(max(times, default=0) for times in arrivals)
    rate = 0.0
    for stream, times in zip(streams, arrivals, strict=True):
        inside = [time for time in times if start <= time <= end]
        if len(set(inside)) < max(2, len(times) // 4):
            sys.exit("the streams hardly decoded at the same time: raise --new-tokens")
        tokens_an_event = stream.usage("completion_tokens") / len(times)
        rate += (len(inside) - 1) * tokens_an_event / (inside[-1] - inside[0])
    return rate


def rate_of(row: Row, streams: list[Stream]) -> float:
    if row.kind == "decode":
        return decode_rate(streams)
    return row.tokens / (streams[0].text_times() or streams[0].times[-1:])[0]


def make_prompts(row: Row, seed: int) -> list[list[int]]:
    """No two prompts begin with the same token, so none finds another in a prefix cache."""
    rng = random.Random(seed)
    firsts = [WORD_IDS[(seed * row.streams + i) % len(WORD_IDS)] for i in range(row.streams)]
    return [[first, *rng.choices(WORD_IDS, k=row.tokens - 1)] for first in firsts]


def measure(results: Results, arguments: argparse.Namespace, rows: list[Row]) -> None:
    """Times rows that share their prompts' number and length, with one request a round."""
    shape, kinds = rows[0], {row.kind for row in rows}
    new_tokens = new_tokens_for(arguments, shape) if "decode" in kinds else 1
    with contextlib.ExitStack() as stack:
        contestants = start_all(stack, arguments, shape)
        for contestant in contestants:
            # Touches the weights. With no prefill to time, also leaves the prompts in the cache.
            warming = Row("prefill", 1, min(shape.tokens, 64)) if "prefill" in kinds else shape
            contestant.generate(make_prompts(warming, 0), 2)
            results.rates.setdefault(contestant.name, defaultdict(list))
        for round_number in range(arguments.rounds):
            prompts = make_prompts(shape, round_number + 1 if "prefill" in kinds else 0)
            for contestant in contestants:
                streams = contestant.generate(prompts, new_tokens)
                for row in rows:
                    record(results, contestant, row, rate_of(row, streams))
            contestants = [
                contestant
                for contestant in contestants[1:] + contestants[:1]
                if contestant.chunk_size or is_rival(results, contestant.name, rows)
            ]


def is_rival(results: Results, name: str, rows: list[Row]) -> bool:
    return any(results.median(name, row) * HOPELESS > results.best_peer(row) for row in rows)


def record(results: Results, contestant: Contestant, row: Row, rate: float) -> None:
    results.rates[contestant.name][row].append(rate)
    # The first round's peak: later ones add only prefix cache that nobody will use.
    peaks = results.megabytes.setdefault(contestant.name, {})
    peaks.setdefault(row, contestant.server.peak_megabytes())
    print(f"{row}: {contestant.name} {rate:,.1f}", file=sys.stderr)


def describe(rates: list[float]) -> str:
    middle = statistics.median(rates)
    digits = 0 if middle >= 100 else 1
    spread = f"{min(rates):,.{digits}f} to {max(rates):,.{digits}f}" if rates[1:] else "one run"
    return f"{middle:,.{digits}f} ({spread})"


def print_table(results: Results, rows: list[Row]) -> None:
    names = list(results.rates)
    compared = [name for name in names if name.startswith("catd") and results.best_peer(rows[0])]
    heading = ["Tokens a second: median (range)", *names]
    heading += ["Times the fastest peer"] * bool(compared) + ["Peak resident MB"]
    print("| " + " | ".join(heading) + " |\n" + "|---" * len(heading) + "|")
    for row in rows:
        cells = [str(row), *(describe(results.rates[name][row]) for name in names)]
        if compared:
            ratios = [results.median(name, row) / results.best_peer(row) for name in compared]
            cells.append(" / ".join(f"{ratio:.2f}" for ratio in ratios))
        cells.append(" / ".join(f"{results.megabytes[name][row]:,.0f}" for name in names))
        print("| " + " | ".join(cells) + " |")


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--catd", type=located, help="the program")
    add("--model", type=located, help="catd's model")
    add("--chunk-size", type=int, nargs="+", default=[1], help="catd's; a column each")
    add("--catd-flags", default="", help="for example --catd-flags='--weights int4'")
    for peer, name in PEER_NAMES.items():
        add(f"--{peer}", type=located, help=f"{name}'s llama-server")
        add(f"--{peer}-flags", action="append", help=f"repeatable; default: {PEER_FLAGS[peer]}")
    add("--gguf", type=located, help="the peers' model")
    rows = [parse_row(text) for text in DEFAULT_ROWS.split()]
    add("--rows", type=parse_row, nargs="+", default=rows, help=f"default: {DEFAULT_ROWS}")
    add("--rounds", type=int, default=3)
    add("--new-tokens", type=int, help="to time decode on (default: 64 alone, 32 in a crowd)")
    add("--threads", type=int, default=len(os.sched_getaffinity(0)))
    add("--json", type=Path, help="also write every run's rate here")
    arguments = parser.parse_args()
    if not (arguments.catd or arguments.ik or arguments.llama):
        parser.error("give at least one of --catd, --ik and --llama")
    if arguments.catd and not arguments.model:
        parser.error("--catd needs --model")
    if (arguments.ik or arguments.llama) and not arguments.gguf:
        parser.error("a peer needs --gguf")
    if min(arguments.rounds, arguments.threads, *arguments.chunk_size) < 1:
        parser.error("--rounds, --threads and --chunk-size must be at least 1")
    return arguments


def main() -> None:
    arguments, results = parse_arguments(), Results()
    rows = list(dict.fromkeys(arguments.rows))
    for shape in dict.fromkeys((row.streams, row.tokens) for row in rows):
        measure(results, arguments, [row for row in rows if (row.streams, row.tokens) == shape])
    print(f"{processor_name()}, {arguments.threads} threads, {arguments.rounds} rounds.\n")
    print_table(results, rows)
    if arguments.json:
        runs = {name: {str(r): rates[r] for r in rows} for name, rates in results.rates.items()}
        arguments.json.write_text(json.dumps(runs, indent=2) + "\n")


if __name__ == "__main__":
    main()

#!/usr/bin/env python3
"""Runs `catd bench --load` against several servers at several loads, and plots the results.

A server is NAME LOADS COMMAND [FIELD=VALUE ...]. In COMMAND, {port} stands for a free port on
127.0.0.1. LOADS has commas between multiples of what the first server could do one request at a
time. The first server's idle times set everyone's budgets, so name the peer first. One server runs
at a time, started afresh for each load. Options after `--` go to `catd bench`.
"""

import argparse
import html
import itertools
import json
import math
import re
import shlex
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from servers import HOST, located, processor_name, serving

TARGET = 0.9
COLOURS = ("#d55e00", "#0072b2", "#009e73", "#cc79a7", "#e69f00", "#56b4e9")
WIDTH, HEIGHT, LEFT, RIGHT, TOP, BOTTOM = 680, 400, 56, 660, 62, 350

Score = dict[str, Any]  # what `catd bench --json` writes


@dataclass(frozen=True)
class Entrant:
    name: str
    loads: list[float]
    command: list[str]
    fields: list[str]


def parse_entrant(words: list[str]) -> Entrant:
    name, loads, command, *fields = words
    if "{port}" not in command:
        raise ValueError("the command has no {port}")
    located_command = [located(word) if "/" in word else word for word in shlex.split(command)]
    return Entrant(name, sorted(map(float, loads.split(","))), located_command, fields)


def run_point(arguments: argparse.Namespace, entrant: Entrant, load: float) -> Score:
    stem = re.sub(r"\W+", "-", entrant.name)
    path = arguments.out / f"{stem}-{load:g}.json"
    if not (arguments.resume and path.exists()):
        print(f"{entrant.name} at load {load:g}", file=sys.stderr)
        with serving(entrant.command) as server:
            command = [arguments.catd, "bench", "--load", f"http://{HOST}:{server.port}"]
            command += ["--intensity", str(load), "--idle-times", arguments.out / "idle.json"]
            command += [f"--field={field}" for field in entrant.fields]
            command += ["--json", path, *arguments.options]
            if subprocess.run(command, stdout=sys.stderr, check=False).returncode:
                sys.exit(f"the test of {entrant.name} failed")
    score: Score = json.loads(path.read_text())
    return score


def capacity(scores: list[Score]) -> str:
    """The rate at which the share first falls below the target, interpolated on a log scale."""
    if scores[0]["on_time_share"] < TARGET:
        return f"under {scores[0]['rate']:.3g}"
    for good, bad in itertools.pairwise(scores):
        if bad["on_time_share"] < TARGET:
            way = (good["on_time_share"] - TARGET) / (good["on_time_share"] - bad["on_time_share"])
            return f"{good['rate'] * (bad['rate'] / good['rate']) ** way:.3g}"
    return f"at least {scores[-1]['rate']:.3g}"


def print_table(curves: dict[str, list[Score]]) -> None:
    print(
        "| Server | Requests a second | Offered | Whole and on time | Cut short | Refused | Failed "
        "| Over 5 ms late | Tokens on time | Replies by chunk size |\n" + "|---" * 10 + "|"
    )
    for name, scores in curves.items():
        for score in scores:
            sizes = sorted((int(size), count) for size, count in score["chunk_sizes"].items())
            cells = [name, f"{score['rate']:.3g}", score["offered"]]
            cells.append(f"{score['on_time_share']:.0%}")
            cells += [score[key] for key in ("cut_short", "refused", "failed", "late")]
            cells.append(f"{score['tokens_on_time'] / score['tokens_asked']:.0%}")
            cells.append(", ".join(f"{size}: {count}" for size, count in sizes))
            print("| " + " | ".join(map(str, cells)) + " |")
    print(f"\nRequests a second with {TARGET:.0%} whole and on time, on {processor_name()}:")
    for name, scores in curves.items():
        print(f"- {name}: {capacity(scores)}")


def label(x: float, y: float, text: str, anchor: str = "middle", colour: str = "black") -> str:
    place = f"x='{x:.1f}' y='{y:.1f}' text-anchor='{anchor}'"
    return f"<text {place} fill='{colour}'>{html.escape(text)}</text>"


def plot(curves: dict[str, list[Score]]) -> str:
    rates = [score["rate"] for scores in curves.values() for score in scores]
    low, high = math.log10(min(rates) / 1.15), math.log10(max(rates) * 1.15)

    def x_of(rate: float) -> float:
        return LEFT + (RIGHT - LEFT) * (math.log10(rate) - low) / (high - low)

    def y_of(share: float) -> float:
        return BOTTOM + (TOP - BOTTOM) * share

    parts = [f"<path d='M{LEFT} {y_of(TARGET):.1f}H{RIGHT}' stroke='#888' stroke-dasharray='5'/>"]
    for share in (0, 0.2, 0.4, 0.6, 0.8, 1):
        parts.append(f"<path d='M{LEFT} {y_of(share):.1f}H{RIGHT}' stroke='#ddd'/>")
        parts.append(label(LEFT - 6, y_of(share) + 4, f"{share:.0%}", "end"))
    digits = (1, 2, 5) if high - low > 1 else (1, 1.5, 2, 3, 4, 5, 7)
    for power, digit in itertools.product(range(math.floor(low), math.ceil(high)), digits):
        if LEFT <= x_of(tick := digit * 10.0**power) <= RIGHT:
            parts.append(f"<path d='M{x_of(tick):.1f} {TOP}V{BOTTOM}' stroke='#ddd'/>")
            parts.append(label(x_of(tick), BOTTOM + 16, f"{tick:g}"))
    for index, (name, scores) in enumerate(curves.items()):
        colour = COLOURS[index % len(COLOURS)]
        points = [(x_of(score["rate"]), y_of(score["on_time_share"])) for score in scores]
        line = " ".join(f"{x:.1f},{y:.1f}" for x, y in points)
        parts.append(f"<polyline points='{line}' fill='none' stroke='{colour}' stroke-width='2'/>")
        parts += [f"<circle cx='{x:.1f}' cy='{y:.1f}' r='4' fill='{colour}'/>" for x, y in points]
        x = LEFT + index * (RIGHT - LEFT) / len(curves)
        parts.append(label(x, TOP - 16, f"● {name}", "start", colour))
    title = "Offered requests that were whole and on time"
    parts.append(label(LEFT, 22, title, "start"))
    parts.append(label((LEFT + RIGHT) / 2, BOTTOM + 38, "Requests offered a second"))
    return (
        f"<svg xmlns='http://www.w3.org/2000/svg' viewBox='0 0 {WIDTH} {HEIGHT}' width='{WIDTH}' "
        f"font-family='sans-serif' font-size='13'>\n<title>{title}</title>\n"
        "<rect width='100%' height='100%' fill='white'/>\n" + "\n".join(parts) + "\n</svg>\n"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--catd", required=True, help="the program, as the client")
    parser.add_argument("--server", nargs="+", action="append", required=True, metavar="WORD")
    parser.add_argument("--out", type=Path, required=True, help="a folder for JSON and load.svg")
    parser.add_argument("--resume", action="store_true", help="keep the results that it has")
    parser.add_argument("options", nargs="*", help="for catd bench")
    arguments = parser.parse_args()
    try:
        entrants = [parse_entrant(words) for words in arguments.server]
    except ValueError as error:
        parser.error(f"--server takes NAME LOADS COMMAND [FIELD=VALUE ...]: {error}")
    if len({entrant.name for entrant in entrants}) < len(entrants):
        parser.error("two servers have the same name")
    if (arguments.out / "idle.json").exists() and not arguments.resume:
        parser.error(f"{arguments.out} holds an earlier test: give --resume, or another folder")
    curves = {
        entrant.name: [run_point(arguments, entrant, load) for load in entrant.loads]
        for entrant in entrants
    }
    print_table(curves)
    (arguments.out / "load.svg").write_text(plot(curves), encoding="utf-8")


if __name__ == "__main__":
    main()

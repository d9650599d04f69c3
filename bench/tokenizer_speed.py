"""Times catd's tokenizer against the `tokenizers` library on one thread, and compares their ids.

make -C build bench/tokenize_driver
python3 bench/tokenizer_speed.py MODEL/tokenizer.json TEXT
"""

import argparse
import os
import statistics
import subprocess
import time
from pathlib import Path
from typing import NamedTuple

from tokenizers import Tokenizer


class Run(NamedTuple):
    opening: float
    encoding: float
    ids: list[int]


def run_catd(driver: Path, tokenizer: Path, text: Path) -> Run:
    output = subprocess.check_output([driver, tokenizer, text]).split()
    return Run(float(output[0]), float(output[1]), [int(word) for word in output[2:]])


def run_library(tokenizer: Path, text: Path) -> Run:
    content = text.read_bytes().decode()
    start = time.perf_counter()
    opened = Tokenizer.from_file(str(tokenizer))
    middle = time.perf_counter()
    (encoding,) = opened.encode_batch_fast([content])  # its quickest call: no offsets
    return Run(middle - start, time.perf_counter() - middle, encoding.ids)


def report(name: str, runs: list[Run], size: int) -> float:
    rates = sorted(size / 1e6 / run.encoding for run in runs)
    rate = statistics.median(rates)
    opening = 1e3 * statistics.median(run.opening for run in runs)
    print(
        f"{name:10} {rate:6.1f} MB/s ({rates[0]:.1f} to {rates[-1]:.1f}), opens in {opening:.0f} ms"
    )
    return rate


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tokenizer", type=Path)
    parser.add_argument("text", type=Path)
    parser.add_argument("--driver", type=Path, default=Path("build/bench/tokenize_driver"))
    parser.add_argument("--runs", type=int, default=5)
    args = parser.parse_args()
    os.environ["TOKENIZERS_PARALLELISM"] = "false"
    ours, theirs = [], []
    for _ in range(args.runs):
        ours.append(run_catd(args.driver, args.tokenizer, args.text))
        theirs.append(run_library(args.tokenizer, args.text))
    if ours[0].ids != theirs[0].ids:
        raise SystemExit("the ids differ")
    size = args.text.stat().st_size
    ratio = report("catd", ours, size) / report("tokenizers", theirs, size)
    print(f"{ratio:.1f} times as fast, with the same {len(ours[0].ids)} ids")


if __name__ == "__main__":
    main()

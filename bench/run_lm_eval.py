#!/usr/bin/env python3
"""Runs lm-evaluation-harness on catd and on its own `transformers` back end, and compares them.

The tasks are made from a text, one for each kind of request that the harness has. Fails unless
catd's exact mode gives the same answers, and every request came with its budget.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

from servers import HOST, located, serving

OPENING_WORDS, ENDING_WORDS, CHOICES = 24, 4, 3
EXACT_TOLERANCE = 0.002  # nats, in the sum over a continuation

TASKS: dict[str, dict[str, object]] = {
    "next_word": {
        "output_type": "loglikelihood",
        "doc_to_target": " {{ending.split()[0]}}",
        "metric_list": [{"metric": "acc"}],
    },
    "ending": {"output_type": "multiple_choice", "doc_to_choice": "endings", "doc_to_target": 0},
    "whole": {"output_type": "loglikelihood_rolling", "doc_to_target": "{{opening}} {{ending}}"},
    "continuation": {
        "output_type": "generate_until",
        "doc_to_target": " {{ending}}",
        "generation_kwargs": {"until": [" .", "\n"], "max_gen_toks": 8, "do_sample": False},
    },
}

# A task's samples, in the order of its documents.
Samples = dict[str, list[dict[str, Any]]]


def write_tasks(folder: Path, text: Path, count: int) -> None:
    lines = (line.split() for line in text.read_text().splitlines())
    long_enough = [words for words in lines if len(words) >= OPENING_WORDS + ENDING_WORDS][:count]
    if len(long_enough) < max(count, CHOICES):
        sys.exit(f"{text} has too few lines of {OPENING_WORDS + ENDING_WORDS} words")
    endings = [" ".join(words[OPENING_WORDS:][:ENDING_WORDS]) for words in long_enough]
    with (folder / "documents.jsonl").open("w") as file:
        for i, words in enumerate(long_enough):
            choices = [endings[i - back] for back in range(CHOICES)]
            opening = " ".join(words[:OPENING_WORDS])
            document = {"opening": opening, "ending": choices[0], "endings": choices}
            print(json.dumps(document), file=file)
    common = {
        "dataset_path": "json",
        "dataset_kwargs": {"data_files": {"test": file.name}},
        "test_split": "test",
        "doc_to_text": "{{opening}}",
    }
    for name, task in TASKS.items():
        (folder / f"{name}.yaml").write_text(json.dumps({"task": name} | common | task))


def evaluate(tasks: Path, back_end: str, **options: object) -> Samples:
    with tempfile.TemporaryDirectory() as output:
        command = [sys.executable, "-m", "lm_eval", "run", "--tasks"]
        command += [str(tasks / f"{name}.yaml") for name in TASKS]
        command += ["--model", back_end, "--model_args", json.dumps(options), "--batch_size", "4"]
        command += ["--device", "cpu", "--log_samples", "--output_path", output]
        environment = os.environ | {"HF_DATASETS_CACHE": str(tasks), "HF_DATASETS_OFFLINE": "1"}
        done = subprocess.run(command, env=environment, stderr=subprocess.PIPE, text=True)
        if done.returncode:
            sys.exit(f"lm_eval failed:\n{done.stderr[-4000:]}")
        files = {name: next(Path(output).rglob(f"samples_{name}_*.jsonl")) for name in TASKS}
        return {
            name: [json.loads(line) for line in file.read_bytes().splitlines()]
            for name, file in files.items()
        }


def evaluate_catd(arguments: argparse.Namespace, tasks: Path, precision: str) -> Samples:
    command = [arguments.catd, "serve", "--model", arguments.model, "--listen", HOST + ":{port}"]
    command += ["--weights", precision, "--kv", precision, "--chunk-sizes", "1"]
    with serving([*command, "--threads", str(arguments.threads)]) as server:
        samples = evaluate(
            tasks,
            "local-completions",
            model=arguments.model,
            base_url=f"http://{HOST}:{server.port}/v1/completions",
            header={"X-Latency-Budget-Ms": str(arguments.budget_ms)},
        )
        outcomes = server.budgeted_outcomes()
    if outcomes.keys() != {"complete"}:
        sys.exit(f"not every request was served whole: {outcomes}")
    return samples


def answers(samples: Samples, *tasks: str) -> list[Any]:
    return [answer for name in tasks for each in samples[name] for answer in each["filtered_resps"]]


def compare(name: str, ours: Samples, theirs: Samples) -> bool:
    """Prints how far apart they are, and returns whether that is no more than rounding."""

    def pairs(*tasks: str) -> list[tuple[Any, Any]]:
        return list(zip(answers(ours, *tasks), answers(theirs, *tasks), strict=True))

    scored, texts = pairs("next_word", "ending"), pairs("continuation")
    errors = [abs(float(a[0]) - float(b[0])) for a, b in scored]
    errors += [abs(float(a) - float(b)) for a, b in pairs("whole")]
    same_flags = sum(a[1] == b[1] for a, b in scored)
    # Where the token limit cuts a character short, catd leaves it out.
    same_texts = sum(a.rstrip("\ufffd") == b.rstrip("\ufffd") for a, b in texts)
    print(
        f"{name}: {len(errors)} log-likelihoods differ by {sum(errors) / len(errors):.2g} on "
        f"average and {max(errors):.2g} at most; {same_flags} of {len(scored)} is-greedy flags "
        f"and {same_texts} of {len(texts)} continuations are the same"
    )
    return max(errors) <= EXACT_TOLERANCE and (same_flags, same_texts) == (len(scored), len(texts))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--catd", type=located, required=True)
    parser.add_argument("--model", type=located, required=True, help="a folder or a hub's name")
    parser.add_argument("--text", type=Path, required=True, help="prose, a paragraph on each line")
    parser.add_argument("--documents", type=int, default=32)
    parser.add_argument("--budget-ms", type=float, default=60_000)
    parser.add_argument("--threads", type=int, default=2)
    arguments = parser.parse_args()

    os.environ["OMP_NUM_THREADS"] = str(arguments.threads)
    with tempfile.TemporaryDirectory() as folder:
        tasks = Path(folder)
        write_tasks(tasks, arguments.text, arguments.documents)
        exact, default = (evaluate_catd(arguments, tasks, each) for each in ("f32", "int8"))
        reference = evaluate(tasks, "hf", pretrained=arguments.model, dtype="float32")
    agrees = compare("catd, f32", exact, reference)
    compare("catd, int8", default, reference)
    sys.exit(None if agrees else "the exact mode disagrees with transformers")


if __name__ == "__main__":
    main()

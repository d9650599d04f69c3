#!/usr/bin/env python3
"""Runs guidellm on catd with a budget in every request, and adds catd's view to its report.

guidellm counts a reply that was cut at its deadline as a success, and a refusal as an error. Fails
unless the two programs count the same replies and refusals, and every request came with its budget.
"""

import argparse
import json
import subprocess
import sys
import tempfile
from pathlib import Path

from servers import HOST, located, serving


def run_guidellm(arguments: argparse.Namespace, port: int) -> dict[str, int]:
    """Returns how many requests were successful, errored and incomplete."""
    with tempfile.TemporaryDirectory() as folder:
        report = Path(folder, "report.json")
        options = {
            "--backend": {
                "kind": "openai_http",
                "target": f"http://{HOST}:{port}",
                "request_format": arguments.route,
                "extras": {"body": {"latency_budget_ms": arguments.budget_ms}},
            },
            "--tokenizer": {"kind": "huggingface_auto", "model": arguments.model},
            "--data": {
                "kind": "synthetic_text",
                "prompt_tokens": arguments.prompt_tokens,
                "output_tokens": arguments.new_tokens,
            },
            "--profile": {"kind": "poisson", "rate": arguments.rate},
            "--constraint": {"kind": "max_requests", "count": arguments.requests},
            "--output": {"kind": "json", "path": str(report)},
        }
        command = [sys.executable, "-m", "guidellm", "run", "--disable-progress"]
        command += [f"{name}={json.dumps(value)}" for name, value in options.items()]
        if subprocess.run(command, cwd=folder).returncode:
            sys.exit("guidellm failed")
        (benchmark,) = json.loads(report.read_text())["benchmarks"]
        return dict(benchmark["metrics"]["request_totals"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--catd", type=located, required=True)
    parser.add_argument("--model", type=located, required=True, help="a folder or a hub's name")
    parser.add_argument("--route", default="/v1/chat/completions", help="or /v1/completions")
    parser.add_argument("--budget-ms", type=float, default=2000)
    parser.add_argument("--rate", type=float, default=2, help="requests a second")
    parser.add_argument("--requests", type=int, default=40)
    parser.add_argument("--prompt-tokens", type=int, default=1024)
    parser.add_argument("--new-tokens", type=int, default=32)
    parser.add_argument("--threads", type=int, default=2)
    arguments = parser.parse_args()

    command = [arguments.catd, "serve", "--model", arguments.model, "--listen", HOST + ":{port}"]
    with serving([*command, "--threads", str(arguments.threads)]) as server:
        totals = run_guidellm(arguments, server.port)
        outcomes = server.budgeted_outcomes()
    print(f"guidellm: {totals}\ncatd: {dict(outcomes)}")
    served = outcomes["complete"] + outcomes["deadline"]
    refused = outcomes["busy"] + outcomes["impossible"]
    if (totals["successful"], totals["errored"]) != (served, refused):
        sys.exit("their counts differ")


if __name__ == "__main__":
    main()

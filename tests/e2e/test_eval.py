"""`catd eval`: its figures, its three outputs, and the result that the daemon reports."""

import json
import subprocess
from pathlib import Path
from xml.etree import ElementTree

import pytest
from daemon import PATIENCE, TINY_CAT, TINY_DENSE, program, real_model

TEXT = Path("/usr/share/common-licenses/GPL-3")


@pytest.fixture
def evaluate(tmp_path):
    """Returns the JSON report; with `fails`, the error instead."""

    def run(*arguments, model=TINY_CAT, text=TEXT, cache=tmp_path, fails=False):
        command = [program(), "eval", "--model", model, "--json", tmp_path / "report.json"]
        command += ["--text", text] * bool(text) + ["--cache-dir", cache] * bool(cache)
        done = subprocess.run(
            [*command, *map(str, arguments)], capture_output=True, text=True, timeout=PATIENCE
        )
        assert (done.returncode in (1, 2)) if fails else (done.returncode == 0), done.stderr
        return done.stderr if fails else json.loads((tmp_path / "report.json").read_text())

    return run


def perplexities(report):
    return [cell["perplexity"]["value"] for cell in report["results"]]


def test_every_length_and_chunk_size_is_reported_and_plotted(evaluate, tmp_path):
    report = evaluate("--lengths", "150,101", "--contexts", 3, "--svg", tmp_path / "plot.svg")
    cells = report["results"]
    assert [(cell["length"], cell["chunk_size"]) for cell in cells] == [
        (length, size) for length in (101, 150) for size in (4, 8, 16, 32)
    ]
    for cell, base in zip(cells, [cells[0]] * 4 + [cells[4]] * 4, strict=True):
        perplexity = cell["perplexity"]
        assert perplexity["low"] < perplexity["value"] < perplexity["high"]
        assert perplexity["count"] == 3 * (min(128, 256 - cell["length"]) - 1)
        change = 100 * (perplexity["value"] / base["perplexity"]["value"] - 1)
        assert cell["perplexity_change_percent"]["value"] == pytest.approx(change, abs=1e-6)
        assert cell["codes_percent"]["value"] == 0  # random weights recall nothing
    points = ElementTree.parse(tmp_path / "plot.svg").findall(".//{*}circle")
    assert len(points) == 2 * len(cells)


def test_figures_depend_on_the_seed_and_not_on_threads_or_line_ends(evaluate, tmp_path):
    saved = tmp_path / "notepad.txt"
    saved.write_bytes(b"\xef\xbb\xbf" + TEXT.read_bytes().replace(b"\n", b"\r\n"))
    plain = perplexities(evaluate("--contexts", 2, "--threads", 1))
    assert perplexities(evaluate("--contexts", 2, "--threads", 3, text=saved)) == plain
    assert perplexities(evaluate("--contexts", 2, "--seed", 1)) != plain


def test_the_real_model_recalls_facts_and_answers_questions(evaluate, tmp_path):
    facts = [
        ("The lighthouse was built in {}.", "In which year was the lighthouse built?", "1874"),
        ("The bakery's roof is painted {}.", "What colour is the bakery's roof?", "purple"),
        ("The telescope was made in {}.", "In which country was the telescope made?", "Portugal"),
    ]
    paragraphs = [
        {
            "context": sentence.format(answer) + " Many people come to see it every summer.",
            "qas": [{"question": question, "answers": [{"text": answer}]}],
        }
        for sentence, question, answer in facts
    ]
    questions = tmp_path / "questions.json"
    questions.write_text(json.dumps({"data": [{"paragraphs": paragraphs * 10}]}))
    report = evaluate(
        *("--chunk-sizes", 1, "--lengths", 400, "--contexts", 1, "--recall", "both"),
        *("--questions", questions, "--no-store"),
        model=real_model(),
        cache=None,
    )
    (cell,) = report["results"]
    assert 1 < cell["perplexity"]["value"] < 40
    for measure in ("codes_percent", "details_percent", "answer_in_reply_percent"):
        assert cell[measure]["count"] == 8 and cell[measure]["value"] >= 50, measure
    assert [depth["count"] for depth in cell["percent_by_depth"]["codes"].values()] == [2] * 4


def test_the_shipped_predictor_keeps_facts_that_a_stride_loses(evaluate):
    options = ("--chunk-sizes", 16, "--lengths", 768, "--contexts", 1, "--recall", "details")
    learnt, stride = (
        evaluate(*options, "--no-store", "--keep", rule, model=real_model(), cache=None)
        for rule in ("learnt", "stride")
    )
    assert learnt["predictor"] == "shipped"
    assert learnt["results"][0]["details_percent"]["value"] >= 75
    assert stride["results"][0]["details_percent"]["value"] <= 25


def test_a_fixed_pattern_is_measured_and_not_stored(evaluate, tmp_path):
    options = ("--chunk-sizes", 4, "--lengths", 512, "--contexts", 1, "--keep")
    reports = [evaluate(*options, rule, model=TINY_DENSE) for rule in ("window", "stride")]
    assert not (tmp_path / "quality").exists()
    reports.append(evaluate(*options, "learnt", model=TINY_DENSE))
    assert [report["predictor"] for report in reports] == ["window", "stride", "fitted"]
    assert len({perplexities(report)[0] for report in reports}) == 3


@pytest.mark.parametrize("model", [TINY_CAT, TINY_DENSE])
def test_divergence_is_zero_only_in_the_exact_mode(evaluate, model):
    options = ("--kl", "--chunk-sizes", 4 if model == TINY_CAT else 1, "--lengths", 101)
    exact = evaluate(*options, "--weights", "f32", "--kv", "f32", model=model)
    assert (exact["kl"], exact["same_top"], exact["predictions"]) == (0, 1, 4 * 50)
    assert 1e-5 < evaluate(*options, model=model)["kl"] < 0.05


def test_token_ids_stand_in_for_the_text(evaluate, tmp_path):
    ids = tmp_path / "ids"
    ids.write_text(" ".join(map(str, TEXT.read_bytes())))
    assert evaluate("--kl", "--token-ids", ids, text=None) == evaluate("--kl")
    ids.write_text("1 2 257")
    assert "item 3 is not a token id" in evaluate("--kl", "--token-ids", ids, fails=True)


def test_the_daemon_reports_the_stored_result(evaluate, serve, tmp_path):
    def reported(*flags):
        reply = serve("--cache-dir", tmp_path, *flags).ok("/estimate", {"inputs": "Hello"})
        return [row["quality"] and row["quality"]["perplexity"] for row in reply["estimates"]]

    four, sixteen = perplexities(evaluate("--contexts", 1, "--chunk-sizes", "4,16"))
    evaluate("--contexts", 1, "--seed", 1, "--no-store")
    assert reported() == [pytest.approx(four, 1e-3), None, pytest.approx(sixteen, 1e-3), None]
    assert reported("--weights", "f32") == [None] * 4
    (stored,) = (tmp_path / "quality").iterdir()
    stored.write_text(json.dumps(json.loads(stored.read_text()) | {"format": 2}))
    assert reported() == [None] * 4


@pytest.mark.parametrize(
    ("contents", "arguments", "message"),
    [
        (b"", [], "has no text"),
        (b"caf\xe9", [], "byte 4 is not UTF-8"),
        (b"Too short.", [], "too short"),
        (b"Too short.", ["--kl"], "has 10 tokens"),
        (b"x", ["--lengths", 250], "context of 256"),
        (b"x", ["--recall", "names"], "--recall"),
        (b"x", ["--keep", "all"], "--keep"),
        (b"x", ["--keep", "window"], "needs a dense model"),
        (b"x", ["--kl", "--svg", "plot.svg"], "--kl takes"),
        (b"x", ["--questions", TINY_CAT / "tokenizer.json"], "SQuAD's format"),
    ],
)
def test_a_mistake_is_named(evaluate, tmp_path, contents, arguments, message):
    (tmp_path / "text").write_bytes(contents)
    assert message in evaluate(*arguments, text=tmp_path / "text", fails=True)

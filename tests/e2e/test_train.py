"""`catd train` as a user runs it, and the demo model that it made."""

import json
import os
import random
import re
import shutil
import signal
import subprocess

import pytest
from daemon import PATIENCE, SOURCE, TINY_CAT, eventually, program
from tokenizers import Tokenizer

SMALL = ["--width", 64, "--layers", 1, "--context", 128, "--threads", 1]
WORDS = ["the", "cat", "sat", "on", "a", "mat", "naïve", "日本語", "🐈", "it's", "1999", "\t", "\n"]
PROMPT = {"inputs": "the cat", "parameters": {"max_new_tokens": 8}}


@pytest.fixture
def text(tmp_path):
    path = tmp_path / "text.txt"
    path.write_text(" ".join(random.Random(1).choices(WORDS, k=20_000)), encoding="utf-8")
    return path


@pytest.fixture
def out(tmp_path):
    return tmp_path / "model"


def command(text, out, *options):
    return [program(), "train", *map(str, ["--text", text, "--out", out, *options])]


def train(text, out, *options):
    return subprocess.run(
        command(text, out, *options), capture_output=True, text=True, timeout=PATIENCE, check=False
    )


def trained(text, out, *options):
    result = train(text, out, *options)
    assert result.returncode == 0, result.stderr
    return result.stdout


def saved_steps(out):
    try:
        with (out / "training/state.safetensors").open("rb") as file:
            header = json.loads(file.read(int.from_bytes(file.read(8), "little")))
    except FileNotFoundError:
        return 0
    return int(header["__metadata__"]["steps"])


def test_three_options_give_a_model_that_is_served(text, out, serve):
    log = trained(text, out, "--minutes", 0.02)
    assert re.search(r"left .* 4 +8 +16 +32\n", log)
    assert re.search(r" 0:00 .*( +\d\.\d{3}){5}\n\nThe model is in", log)
    daemon = serve(model=out)
    info = daemon.get("/info").json()
    assert info["chunk_sizes"] == [4, 8, 16, 32]
    assert info["max_total_tokens"] == 1024
    assert daemon.ok("/generate", PROMPT)["generated_text"]


def test_the_dense_baseline_is_served(text, out, serve):
    trained(text, out, *SMALL, "--dense", "--steps", 30)
    assert serve(model=out).ok("/generate", PROMPT)["generated_text"]


def test_the_tokenizers_library_reads_the_learnt_tokenizer(text, out, serve):
    trained(text, out, *SMALL, "--steps", 1)
    tokenizer = Tokenizer.from_file(str(out / "tokenizer.json"))
    config = json.loads((out / "config.json").read_text())
    assert tokenizer.get_vocab_size() == config["vocab_size"]
    assert [tokenizer.token_to_id("<|endoftext|>")] == config["eos_token_id"]
    assert len(tokenizer.encode(" cat naïve 日本語 🐈").ids) == 4
    sample = "the cat's mat\r\n  Ünseen ✓ 日本 \x00\x7f\xad 1999"
    ids = tokenizer.encode(sample).ids
    assert tokenizer.decode(ids) == sample
    assert serve(model=out).ok("/tokenize", {"prompt": sample})["tokens"] == ids


def test_a_given_tokenizer_is_kept(text, out):
    given = TINY_CAT / "tokenizer.json"
    assert "vocabulary 257\n" in trained(text, out, *SMALL, "--steps", 1, "--tokenizer", given)
    assert (out / "tokenizer.json").read_bytes() == given.read_bytes()


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_a_stopped_run_resumes(text, out, stop):
    # It saves after a fifth of the minutes, and would never reach the steps.
    endless = command(text, out, *SMALL, "--minutes", 0.01, "--steps", 10**9)
    with subprocess.Popen(endless, stdout=subprocess.DEVNULL) as process:
        try:
            eventually(lambda: saved_steps(out), "a checkpoint")
            assert "another process is training there" in train(text, out).stderr
            process.send_signal(stop)
            assert process.wait(PATIENCE) == (-stop if stop == signal.SIGKILL else 128 + stop)
        finally:
            process.kill()
    steps = saved_steps(out)
    assert f"Resuming at step {steps}," in trained(text, out, "--steps", steps + 3)
    assert saved_steps(out) == steps + 3
    weights = (out / "model.safetensors").read_bytes()
    assert "This run finished" in trained(text, out)
    assert (out / "model.safetensors").read_bytes() == weights


def test_memory_does_not_grow_with_the_corpus(text, out, tmp_path):
    def peak_bytes(megabytes):
        corpus, block = tmp_path / "corpus.txt", text.read_bytes()
        with corpus.open("wb") as file:
            for _ in range(megabytes * 10**6 // len(block)):
                file.write(block)
        options = [*SMALL, "--steps", 2, "--tokenizer", TINY_CAT]
        process = subprocess.Popen(command(corpus, out / str(megabytes), *options))
        _, status, usage = os.wait4(process.pid, 0)
        process.returncode = status
        corpus.unlink()
        assert status == 0
        return usage.ru_maxrss * 1024

    assert peak_bytes(300) - peak_bytes(1) < 10e6


@pytest.mark.parametrize(
    ("contents", "options", "message"),
    [
        (b"", [], "0 bytes of text are too few"),
        ("words ".encode("utf-16") * 500, [], "is UTF-16"),
        (b"one\ncaf\xe9 " + b"word " * 500, [], "line 2, byte 8: 0xe9 is not valid UTF-8"),
        (None, ["--text", "/nonexistent"], "/nonexistent: No such file"),
        (None, ["--text", SOURCE], "is a folder"),
        (None, ["--chunk-sizes", "4,12"], "12 is not"),
        (None, ["--chunk-sizes", "128"], "from 1 to 64"),
        (None, ["--width", 100], "multiples of 64"),
        (None, ["--context", 16], "holds no summary"),
        (None, ["--dense", "--chunk-sizes", 4], "no chunk sizes"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_input_is_refused_before_anything_is_written(text, out, contents, options, message):
    if contents is not None:
        text.write_bytes(contents)
    result = train(text, out, *options)
    assert result.returncode in (1, 2)
    assert message in result.stderr
    assert not out.exists()


def test_the_demo_is_served_from_the_build_tree(serve, tmp_path):
    (tmp_path / "demo").mkdir()  # not a model, so it does not hide the one that is shipped
    daemon = serve(model="demo", cwd=tmp_path)
    assert daemon.get("/info").json()["chunk_sizes"] == [4, 8, 16, 32]
    body = {"inputs": "Elizabeth could not help", "parameters": {"max_new_tokens": 20}}
    assert re.fullmatch(r"[ \n\w.,;\"'!?-]{20,}", daemon.ok("/generate", body)["generated_text"])
    assert sum(file.stat().st_size for file in (SOURCE / "models/demo").iterdir()) <= 10**7


def test_the_demo_is_found_beside_an_installed_program(tmp_path):
    (tmp_path / "bin").mkdir()
    installed = shutil.copy(program(), tmp_path / "bin")
    folder = shutil.copytree(SOURCE / "models/demo", tmp_path / "share/catd/demo")
    pulled = subprocess.check_output([installed, "pull", "demo"], text=True, timeout=PATIENCE)
    assert pulled == f"{folder.resolve()}\n"

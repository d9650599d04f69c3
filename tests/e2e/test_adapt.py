"""`catd adapt`: tuning on the user's text, and what it refuses."""

import subprocess
from pathlib import Path

import pytest
from daemon import PATIENCE, SOURCE, TINY_CAT, TINY_DENSE, program

LICENCE = Path("/usr/share/common-licenses/GPL-3")


def adapt(cache, *arguments, model=TINY_DENSE):
    command = [program(), "adapt", "--model", model, "--cache-dir", cache, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE)


def test_tuning_on_a_text_gives_the_same_file_on_any_threads(tmp_path):
    texts = ["--text", LICENCE] * 3
    files = []
    for threads in (1, 3):
        done = adapt(tmp_path / str(threads), "--steps", 25, "--threads", threads, *texts)
        assert done.returncode == 0 and "25 steps made the predictor better" in done.stdout
        files += (tmp_path / str(threads)).glob("adapters/*.tuned.*")
        assert str(files[-1]) in done.stdout
    assert files[0].read_bytes() == files[1].read_bytes()


@pytest.mark.parametrize(
    ("arguments", "model", "cause"),
    [
        (["--text", LICENCE], TINY_DENSE, "need --minutes or --steps"),
        (["--minutes", 1, "--steps", 1], TINY_DENSE, "not both"),
        (["--minutes", 1, "--text", "missing.txt"], TINY_DENSE, "missing.txt"),
        (["--minutes", 1, "--text", LICENCE], TINY_DENSE, "needs at least 100000"),
        (["--minutes", 1, "--exit-layer", 2], TINY_DENSE, "below the model's 2 layers"),
        (["--minutes", 1, "--exit-layer", 1], TINY_DENSE, "if an exit is safe"),
        (["--minutes", 1], TINY_CAT, "has no adapter"),
        (["--minutes", 1], SOURCE / "tests/data/families/llama3", "multiples of 64"),
    ],
)
def test_refusals_name_their_cause(tmp_path, arguments, model, cause):
    done = adapt(tmp_path, *arguments, model=model)
    assert done.returncode in (1, 2) and cause in done.stderr
    assert not list(tmp_path.glob("adapters/*.tuned.*"))


def test_a_result_that_could_not_be_stored_is_not_worked_for(tmp_path):
    (tmp_path / "file").write_text("not a folder")
    done = adapt(tmp_path / "file", "--minutes", 1000)
    assert done.returncode == 1 and "file/adapters" in done.stderr

"""A model's files: damaged, saved another way, or written under bad conditions."""

import json
import resource
import shutil
import signal
import struct
import subprocess

import pytest
from daemon import PATIENCE, SOURCE, TINY_CAT, program
from wire import refusal, tgi

LLAMA = SOURCE / "tests/data/families/llama3"
TEMPLATE = "{% for m in messages %}\n{{ m.content }}\n{% endfor %}\n"
CHAT = {"messages": [{"role": "user", "content": "a"}]}


@pytest.fixture
def model(tmp_path):
    folder = shutil.copytree(LLAMA, tmp_path / "model", copy_function=shutil.copyfile)
    folder.chmod(0o700)
    (folder / "chat_template.jinja").write_text(TEMPLATE)
    return folder


def edit(path, change):
    path.write_bytes(change(path.read_bytes()))


def halve(data):
    return data[: len(data) // 2]


def with_json(change):
    def apply(data):
        document = json.loads(data)
        change(document)
        return json.dumps(document).encode()

    return apply


def assert_one_line(model, cause):
    command = [program(), "serve", "--model", model, "--listen", "127.0.0.1:0"]
    done = subprocess.run([*command, "--chunk-sizes", "4"], capture_output=True, timeout=PATIENCE)
    (line,) = done.stderr.decode().splitlines()
    assert done.returncode == 1 and line.startswith("catd: ") and cause in line


@pytest.mark.parametrize("change", [halve, lambda data: b"", lambda data: bytes(len(data))])
@pytest.mark.parametrize("name", ["config.json", "tokenizer.json", "model.safetensors"])
def test_a_cut_or_blank_file_is_named(model, name, change):
    edit(model / name, change)
    assert_one_line(model, name)


@pytest.mark.parametrize(
    ("name", "change", "cause"),
    [
        ("config.json", with_json(lambda c: c.update(vocab_size=2**31 - 1)), "vocabulary"),
        ("config.json", with_json(lambda c: c.update(intermediate_size=8)), "should be 8 x 72"),
        ("config.json", lambda data: data.decode().encode("utf-16"), "UTF-16"),
        ("tokenizer.json", with_json(lambda t: t["model"]["vocab"].update(zz=999)), "1000 tokens"),
    ],
)
def test_an_inconsistent_file_is_explained(model, name, change, cause):
    edit(model / name, change)
    assert_one_line(model, cause)


def test_a_nan_in_any_tensor_is_named(model):
    whole = (LLAMA / "model.safetensors").read_bytes()
    start = 8 + struct.unpack_from("<Q", whole)[0]
    header = json.loads(whole[8:start])
    del header["__metadata__"]
    assert header
    for name, tensor in header.items():
        end = start + tensor["data_offsets"][1]
        (model / "model.safetensors").write_bytes(whole[: end - 2] + b"\xff\xff" + whole[end:])
        assert_one_line(model, f"{name}: holds a value that is not finite")


def test_a_cut_state_dict_is_named(tmp_path):
    (tmp_path / "cat.pt").write_bytes(halve((TINY_CAT / "state_dict.pt").read_bytes()))
    assert_one_line(tmp_path, "cat.pt: the file is cut short")


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("chat_template.jinja", TEMPLATE[:-14], "endfor"),
        ("tokenizer_config.json", '{"chat_template": "{{', "tokenizer_config.json"),
    ],
)
def test_a_broken_template_costs_only_chat(serve, model, name, text, cause):
    (model / name).write_text(text)
    daemon = serve("--chunk-sizes", 1, model=model)
    assert cause in daemon.wait_for_log("warning: chat requests will be refused.*")[0]
    assert cause in refusal(daemon.post("/v1/chat/completions", CHAT))
    assert daemon.post("/generate", tgi()).ok


def test_files_saved_on_windows_give_the_same_replies(serve, model):
    def replies():
        daemon = serve("--chunk-sizes", 1, model=model)
        return daemon.ok("/tokenize", CHAT), daemon.ok("/generate", tgi(details=True))["details"]

    before = replies()
    for path in [*model.glob("*.json"), model / "chat_template.jinja"]:
        edit(path, lambda data: b"\xef\xbb\xbf" + data.rstrip().replace(b"\n", b"\r\n"))
    assert replies() == before


class TestFitting:
    @pytest.fixture(autouse=True)
    def _cache(self, tmp_path):
        self.cache = tmp_path / "cache"

    def start(self, **popen):
        command = [program(), "pull", LLAMA, "--cache-dir", self.cache, "--threads", "1"]
        return subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, **popen)

    def finish(self, process):
        log = process.communicate(timeout=PATIENCE)[1].decode()
        return process.returncode, log

    def adapters(self):
        return [path.read_bytes() for path in self.cache.glob("adapters/*.safetensors")]

    def test_two_at_once_leave_one_whole_adapter(self):
        for process in [self.start(), self.start()]:
            status, log = self.finish(process)
            assert status == 0 and "warning" not in log
        assert len(list(self.cache.glob("adapters/*"))) == 1
        assert self.finish(self.start()) == (0, "")

    @pytest.mark.parametrize("killed", [False, True], ids=["full disk", "kill"])
    def test_a_write_that_is_broken_off_leaves_no_adapter(self, killed, monkeypatch):
        def limit_files():
            resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
            resource.setrlimit(resource.RLIMIT_FSIZE, (500, 500))

        monkeypatch.setenv("GCOV_PREFIX", str(self.cache))  # the limit would cut those files too
        # Python ignores SIGXFSZ. Restored, it kills the program in the middle of its write.
        status, log = self.finish(self.start(preexec_fn=limit_files, restore_signals=killed))
        assert status == -signal.SIGXFSZ if killed else "too large" in log
        assert not self.adapters()
        status, log = self.finish(self.start())
        assert status == 0 and "warning" not in log and self.adapters()

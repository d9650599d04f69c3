"""The manual's examples work, and its links lead somewhere."""

import json
import os
import re
import shlex
import subprocess
import textwrap

import pytest
from daemon import PATIENCE, SOURCE, program

PATTERNS = ("README.md", "docs/*.md", "bench/*.md", "models/**/*.md")
PAGES = [page for pattern in PATTERNS for page in sorted(SOURCE.glob(pattern))]
BLOCK = re.compile(r"^```\w*\n(.*?)^```$|(?<=\n\n)((?: {4}[^\n]*\n)+)", re.MULTILINE | re.DOTALL)
# A word may hold quoted text or a backslash and newline, so a command may span lines.
COMMAND = re.compile(r"""^(?:\$ )?([\w./-]+ ?(?:'[^']*'|"[^"]*"|\\\n|[^\n#|>&;])*)""", re.M)
DAEMON = re.compile(r"(http://)?(localhost|127\.0\.0\.1):8080")


def blocks(page):
    return [textwrap.dedent("".join(parts)) for parts in BLOCK.findall(page.read_text())]


def commands(program_pattern):
    """Parameters: the words of each such command, and the block that follows its own."""
    found = []
    for page in PAGES:
        texts = blocks(page)
        for text, following in zip(texts, [*texts[1:], ""], strict=False):
            for command in COMMAND.findall(text):
                if re.fullmatch(program_pattern, command.split()[0]):
                    words = shlex.split(command.replace("\\\n", ""))
                    name = f"{page.relative_to(SOURCE)}: {' '.join(words[:2])}"
                    found.append(pytest.param(words, following, id=name))
    assert found, f"the manual has no {program_pattern} command"
    return found


def run(*command):
    done = subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def keys(value):
    return {key: keys(each) for key, each in value.items()} if isinstance(value, dict) else None


@pytest.mark.parametrize(("words", "following"), commands("curl"))
def test_a_request_gets_a_reply_like_the_one_shown(real, words, following):
    assert any(map(DAEMON.match, words)), "an example may call only the daemon"
    words = [DAEMON.sub(real.url, word) for word in words]
    # A budget that a slow machine can meet.
    words = [re.sub(r'(?i)(budget.ms"?: ?)\d+', r"\g<1>10000", word) for word in words]
    reply = run(*words, "--silent", "--show-error", "--fail-with-body", "--noproxy", "*")
    if following.startswith("{"):
        assert keys(json.loads(reply)) == keys(json.loads(following))


@pytest.mark.parametrize(("words", "following"), commands("(build/)?catd|scripts/serve"))
def test_a_command_line_is_understood(words, following):
    """These download, train or serve for minutes. Options are checked up to a --help."""
    arguments = ["serve", *words[1:]] if words[0] == "scripts/serve" else words[1:]
    assert run(program(), *arguments, "--help").startswith("Usage: catd")


@pytest.mark.parametrize(("words", "following"), commands(r"(bench|scripts)/[\w.-]+"))
def test_a_script_is_there(words, following):
    assert os.access(SOURCE / words[0], os.X_OK)


def test_the_configuration_is_accepted(tmp_path):
    samples = [text for page in PAGES for text in blocks(page) if text.startswith("model = ")]
    assert samples
    for sample in samples:
        (tmp_path / "catd.conf").write_text(sample)
        run(program(), "serve", "--config", tmp_path / "catd.conf", "--check")


def anchors(page):
    headings = re.findall(r"(?m)^#+ (.*)", BLOCK.sub("", page.read_text()))
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_links_lead_somewhere():
    broken = []
    for page in PAGES:
        prose = BLOCK.sub("", page.read_text())
        for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose):
            target = page.parent / path if path else page
            if not target.exists() or (anchor and anchor not in anchors(target)):
                broken.append(f"{page.relative_to(SOURCE)}: {path}#{anchor}")
    assert not broken, "\n".join(broken)

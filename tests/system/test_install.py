"""Each way to get catd ends in a program that serves, away from the checkout."""

import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest
from daemon import SOURCE, TINY_CAT, Daemon, program
from load import ONE_TOKEN, clients
from manager import boot, generate, write

JOBS = f"-j{os.cpu_count()}"


def run(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, **options)
    assert done.returncode == 0, (done.stdout + done.stderr)[-6000:]
    return done.stdout


@pytest.fixture
def assert_serves(monkeypatch, tmp_path):
    def check(catd):
        monkeypatch.setenv("CATD", str(catd))
        daemon = Daemon(model=shutil.copytree(TINY_CAT, tmp_path / "model"), cwd="/")
        try:
            reply = daemon.ok("/generate", ONE_TOKEN, headers={"X-Latency-Budget-Ms": "60000"})
            assert reply["budget"]["outcome"] == "complete"
            assert "catd playground" in daemon.get("/").text
        finally:
            daemon.stop()

    return check


@pytest.fixture
def unpacked(tmp_path):
    """The release tarball, unpacked."""
    build = Path(program()).parent
    run("make", "-C", build, "dist")
    version = run(program(), "--version").split()[1]
    run("tar", "-C", tmp_path, "-xf", build / f"catd-{version}.tar.gz")
    return tmp_path / f"catd-{version}"


def test_make_install(installed, assert_serves):
    assert_serves(next(installed.glob("**/bin/catd")))


def test_make_install_keeps_an_edited_configuration(tmp_path):
    make = ["make", "-C", Path(program()).parent, f"DESTDIR={tmp_path}"]
    run(*make, "install")
    config = next(tmp_path.glob("**/etc/catd/catd.conf"))
    config.write_text("model = mine\n")
    run(*make, "install")
    run(*make, "uninstall")
    assert [path for path in tmp_path.rglob("*") if path.is_file()] == [config]
    assert config.read_text() == "model = mine\n"


def test_the_manual_page_has_every_option(installed):
    page = next(installed.glob("**/man1/catd.1"))
    man = subprocess.run(["man", "--warnings", "-l", page], capture_output=True, text=True)
    assert man.stderr == ""
    for command in re.findall(r"^  (\w+)  ", run(program(), "--help"), re.MULTILINE):
        assert f"catd {command} " in man.stdout
        for option in re.findall(r"^  (--\S+)", run(program(), command, "--help"), re.MULTILINE):
            assert re.search(rf"^ +{option}\b", man.stdout, re.MULTILINE), option


@pytest.mark.parametrize(
    ("line", "completion"),
    [
        ("ser", "serve"),
        ("serve --allow-n", "--allow-no-key"),
        ("generate --temp", "--temperature"),
        ("serve --config LICEN", "LICENSE"),
    ],
)
def test_completion(installed, line, completion):
    script = """
        source /usr/share/bash-completion/bash_completion; source "$1"
        COMP_LINE=$2 COMP_POINT=${#2} COMP_WORDS=($2); COMP_CWORD=$((${#COMP_WORDS[@]} - 1))
        _catd "$COMP_WORDS"; echo "${COMPREPLY[@]}"
    """
    file = next(installed.glob("**/completions/catd"))
    assert (
        run("bash", "-c", script, "-", file, f"{program()} {line}", cwd=SOURCE) == completion + "\n"
    )


@pytest.mark.slow
def test_a_clone_serves_by_the_one_command(tmp_path, assert_serves):
    run("git", "clone", SOURCE.as_uri(), tmp_path / "clone")
    run(tmp_path / "clone/scripts/serve", "--check")
    (tmp_path / "catd").write_text(f'#!/bin/sh\nshift\nexec {tmp_path}/clone/scripts/serve "$@"\n')
    (tmp_path / "catd").chmod(0o755)
    assert_serves(tmp_path / "catd")


@pytest.mark.slow
def test_the_tarball_serves(unpacked, tmp_path, assert_serves):
    run("./configure", f"--prefix={tmp_path}/prefix", cwd=unpacked)
    run("make", JOBS, "install", cwd=unpacked)
    shutil.rmtree(unpacked)
    assert_serves(tmp_path / "prefix/bin/catd")


def dpkg(systemd, *arguments):
    """The manager's root has the host's libraries, but no record of them."""
    write(systemd.path("/var/lib/dpkg/info/format"), "1\n")
    systemd.path("/usr/sbin/policy-rc.d").unlink(missing_ok=True)  # a container's forbids restarts
    systemd.run("dpkg", "--force-depends", "--force-confold", *arguments)


@pytest.mark.slow
def test_the_debian_package_is_clean_and_installs_upgrades_and_purges(unpacked, tmp_path):
    run("dpkg-buildpackage", "--build=binary", "--no-sign", cwd=unpacked)
    shutil.rmtree(unpacked)
    run("lintian", "--fail-on=error", next(tmp_path.glob("*.changes")))
    package = next(tmp_path.glob("catd_*.deb"))
    run("dpkg-deb", "--extract", package, tmp_path / "package")
    for file in ("man/man1/catd.1.gz", "bash-completion/completions/catd"):
        assert (tmp_path / "package/usr/share" / file).is_file()

    with boot(tmp_path / "package", tmp_path) as systemd:
        shutil.copy(package, systemd.path("/srv/catd.deb"))
        systemd.configure(model="demo")
        dpkg(systemd, "--install", "/srv/catd.deb")
        assert systemd.show("ActiveState") == "inactive"
        systemd.run("systemctl", "start", "catd")
        first = systemd.show("MainPID")
        with clients(generate, count=1):
            dpkg(systemd, "--install", "/srv/catd.deb")
        assert systemd.show("MainPID") != first

        dpkg(systemd, "--purge", "catd")
        assert systemd.show("ActiveState") == "inactive"
        assert systemd.show("ActiveState", "catd.socket") == "inactive"
        assert not systemd.path("/var/cache/private/catd").exists()

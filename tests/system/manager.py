"""A real systemd in namespaces of its own, with an installed catd. Needs root."""

import contextlib
import ctypes
import os
import re
import shutil
import signal
import subprocess
import tempfile
from pathlib import Path

import requests
from daemon import PATIENCE, TINY_CAT, eventually
from load import ONE_TOKEN

URL = "http://127.0.0.1:8080"  # in the manager's own network namespace
CLONE_NEWNET = 0x40000000

# The least that a service with default dependencies needs.
STUB_UNITS = {
    "sysinit.target": "[Unit]\nDefaultDependencies=no\nWants=systemd-journald.service\n",
    "sockets.target": "[Unit]\nDefaultDependencies=no\n",
    "basic.target": "[Unit]\nRequires=sysinit.target\nAfter=sysinit.target\n",
    "systemd-journald.socket": """
        [Unit]
        DefaultDependencies=no
        [Socket]
        ListenStream=/run/systemd/journal/stdout
        ListenDatagram=/run/systemd/journal/socket
        PassCredentials=yes
    """,
    "systemd-journald.service": """
        [Unit]
        DefaultDependencies=no
        Requires=systemd-journald.socket
        Before=sysinit.target
        [Service]
        Type=notify
        ExecStart=/usr/lib/systemd/systemd-journald
        StandardOutput=null
    """,
}


def generate(**options):
    return requests.post(URL + "/generate", json=ONE_TOKEN, timeout=PATIENCE, **options)


def write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)


@contextlib.contextmanager
def child_cgroup():
    mount = re.search(r"^\S+ (\S+) cgroup2 ", Path("/proc/mounts").read_text(), re.MULTILINE)
    assert mount, "these tests need a cgroup2 file system"
    own = re.search(r"^0::(.*)", Path("/proc/self/cgroup").read_text(), re.MULTILINE)
    cgroup = Path(tempfile.mkdtemp(prefix="catd-test-", dir=mount[1] + own[1]))
    try:
        yield cgroup
    finally:
        eventually(lambda: "populated 0" in (cgroup / "cgroup.events").read_text(), "the exit")
        for folder, _, _ in os.walk(cgroup, topdown=False):
            os.rmdir(folder)


@contextlib.contextmanager
def network_of(pid):
    """Moves this thread, and those that it starts, into a process's network namespace."""
    libc = ctypes.CDLL(None, use_errno=True)
    with open("/proc/thread-self/ns/net") as own, open(f"/proc/{pid}/ns/net") as other:
        assert libc.setns(other.fileno(), CLONE_NEWNET) == 0, os.strerror(ctypes.get_errno())
        try:
            yield
        finally:
            assert libc.setns(own.fileno(), CLONE_NEWNET) == 0


class Manager:
    def __init__(self, pid, config):
        self.pid = pid
        self.config = config

    def path(self, inside):
        return Path(f"/proc/{self.pid}/root{inside}")

    def command(self, *arguments):
        return ["nsenter", f"--target={self.pid}", "--all", *map(str, arguments)]

    def run(self, *arguments, check=True):
        done = subprocess.run(
            self.command(*arguments), capture_output=True, text=True, timeout=PATIENCE
        )
        assert done.returncode == 0 or not check, done.stderr + self.journal("-p", "notice")
        return done

    def show(self, name, unit="catd"):
        return self.run("systemctl", "show", "--value", "-p", name, unit).stdout.strip()

    def journal(self, *options):
        return self.run("journalctl", "--output=cat", *options, check=False).stdout

    def configure(self, text="", model="/srv/tiny"):
        write(self.path(self.config), f"model = {model}\n{text}\n")

    def override(self, text):
        write(self.path("/units/catd.service.d/test.conf"), f"[Service]\n{text}\n")
        self.run("systemctl", "daemon-reload")


def lay_out(files, installed):
    """Returns the path of the configuration file that the installed units name."""
    shutil.copytree(installed, files, symlinks=True)
    shutil.copytree(TINY_CAT, files / "srv/tiny")
    for name, text in STUB_UNITS.items():
        write(files / "units" / name, text)
    write(files / "etc/systemd/journald.conf", "[Journal]\nReadKMsg=no\nAudit=\n")
    for unit in installed.glob("**/systemd/system/catd*"):
        shutil.copy(unit, files / "units")
    return re.search(r"--config (\S+)", (files / "units/catd.service").read_text())[1]


@contextlib.contextmanager
def boot(installed, scratch):
    """Yields a Manager whose root has the tree `installed`, and the tiny CAT as its model."""
    assert os.geteuid() == 0, "these tests make namespaces, which needs root"
    config = lay_out(scratch / "files", installed)
    (scratch / "root").mkdir()
    script = Path(__file__).with_name("boot-systemd")
    with (
        child_cgroup() as cgroup,
        subprocess.Popen([script, cgroup, scratch / "files", scratch / "root"]) as unshare,
    ):

        def booted():
            assert unshare.poll() is None, "systemd did not boot"
            pid = Path(f"/proc/{unshare.pid}/task/{unshare.pid}/children").read_text().strip()
            # Only the new root has /units, so this never finds a manager of the host's.
            ready = [f"/proc/{pid}/root/{name}" for name in ("units", "run/systemd/private")]
            return pid and all(map(os.path.exists, ready)) and int(pid)

        try:
            manager = Manager(eventually(booted, "systemd to boot"), config)
            manager.run("systemctl", "start", "basic.target")
            manager.configure()
            with network_of(manager.pid):
                yield manager
        finally:
            unshare.send_signal(signal.SIGKILL)  # which takes the whole PID namespace with it

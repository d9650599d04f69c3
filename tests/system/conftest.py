"""Tests of catd among other programs. $CATD is the program, at the top of its build folder."""

import subprocess
from pathlib import Path

import pytest
from daemon import program


@pytest.fixture(scope="session")
def installed(tmp_path_factory):
    """The tree that `make install` lays down."""
    tree = tmp_path_factory.mktemp("installed")
    build = Path(program()).parent
    subprocess.run(["make", "-s", "-C", build, "install", f"DESTDIR={tree}"], check=True)
    return tree

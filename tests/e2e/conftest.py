"""Daemons for the end-to-end tests. $CATD is the program, and $CATD_TEST_MODEL the real model."""

import contextlib

import pytest
from daemon import Daemon, real_model


@pytest.fixture
def serve():
    """Starts daemons for this test alone: `serve("--threads", 1, model=TINY_DENSE)`."""
    with contextlib.ExitStack() as stack:

        def start(*arguments, **options):
            daemon = Daemon(*arguments, **options)
            stack.callback(daemon.stop)
            return daemon

        yield start


@pytest.fixture(scope="session")
def tiny():
    """A shared CAT with random weights: a token a byte, context 256, chunk sizes 4 to 32."""
    daemon = Daemon()
    yield daemon
    daemon.stop()


@pytest.fixture(scope="session")
def real():
    """A shared SmolLM2-135M-Instruct."""
    daemon = Daemon(model=real_model())
    yield daemon
    daemon.stop()

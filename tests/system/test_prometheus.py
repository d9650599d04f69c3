"""The metrics and the example alerts, as Prometheus's own tool sees them."""

import re
import subprocess

import pytest
from daemon import SOURCE, Daemon
from load import ONE_TOKEN

ALERTS = SOURCE / "docs/examples/alerts.yml"


@pytest.fixture(scope="module")
def metrics():
    daemon = Daemon()
    try:
        daemon.ok("/generate", ONE_TOKEN)
        return daemon.get("/metrics").text
    finally:
        daemon.stop()


def test_promtool_accepts_the_metrics(metrics):
    subprocess.run(["promtool", "check", "metrics"], input=metrics, text=True, check=True)


def test_the_alerts_are_valid_and_name_series_that_exist(metrics):
    subprocess.run(["promtool", "check", "rules", ALERTS], check=True)
    series = set(re.findall(r"catd_\w+(?:\{[^}]*\})?", ALERTS.read_text()))
    assert series
    assert {
        name for name in series if not re.search(rf"^{re.escape(name)}[ {{]", metrics, re.M)
    } == set()

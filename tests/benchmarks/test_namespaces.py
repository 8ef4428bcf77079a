"""benchmarks/namespaces.py leaves nothing behind, however it ends."""

import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support import ROOT, python, run

SCRIPT = ROOT / "benchmarks/namespaces.py"


def namespaces_of(job):
    return [line for line in run(["ip", "netns"]).stdout.splitlines() if line.startswith(f"gossiplab-{job.pid}-")]


def is_running(process):
    try:
        return bool(Path(f"/proc/{process}/cmdline").read_bytes())
    except OSError:
        return False


@pytest.mark.skipif(os.geteuid() != 0 or not shutil.which("tc"), reason="needs root and iproute2")
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_namespaces_and_ranks_go_with_the_script_or_at_its_next_start(number):
    command = [sys.executable, SCRIPT, "-n", "1", "sh", "-c", "echo $$; exec sleep 60"]
    environment = os.environ | {"PYTHONPATH": str(ROOT)}
    with subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as job:
        if not (line := job.stdout.readline()):
            reason = job.stderr.read().decode()
            assert "needs" in reason, reason
            pytest.skip(reason)
        assert len(namespaces_of(job)) == 2
        job.send_signal(number)
        assert job.wait(timeout=30) in (128 + number, -signal.SIGKILL)
        if number == signal.SIGKILL:
            assert namespaces_of(job)
            assert python(SCRIPT, "-n", "1", "sh", "-c", "exit 3").returncode == 3
    assert (namespaces_of(job), is_running(int(line))) == ([], False)

"""A stage ends with its DVC, and gets to clean up."""

import os
import signal
import sys

import pytest
from projects import alive, background, family, wait_for

from ppo_anneal.pipeline.exits import plain_errors

STAGE = """
import os, time
from ppo_anneal.pipeline.exits import plain_errors, stop_with_dvc

print("starting", flush=True)
while not os.path.exists("go"):
    time.sleep(0.05)
with plain_errors():
    stop_with_dvc()
    time.sleep(0.5)
    print("working", flush=True)
    time.sleep(200)
"""
DVC = (
    "import os, subprocess, sys; subprocess.run(sys.argv[1:], env=os.environ | {'DVC_STAGE': 's'})"
)


@pytest.mark.parametrize("moment", ["starting", "working"])
@pytest.mark.parametrize("line", ['exec "$0" -c "$1"', '"$0" -c "$1"; :'], ids=["exec", "stay"])
def test_a_stage_ends_with_dvc_whatever_the_shell_does(line, moment, tmp_path):
    if moment == "working":
        (tmp_path / "go").touch()
    shell = ["sh", "-c", line, sys.executable, STAGE]
    with background(tmp_path, sys.executable, "-c", DVC, *shell) as dvc:
        wait_for(lambda: moment in dvc.log.read_text() or dvc.poll() is not None)
        assert dvc.poll() is None, dvc.log.read_text()
        members = family(dvc.pid)
        dvc.kill()
        wait_for(lambda: not alive(members[0]))
        (tmp_path / "go").touch()
        wait_for(lambda: not any(map(alive, members)), 30)
        assert "interrupted" in dvc.log.read_text()


def test_a_second_sigterm_does_not_cut_the_cleanup_short():
    cleaned = False
    with pytest.raises(SystemExit, match="130"), plain_errors():
        try:
            os.kill(os.getpid(), signal.SIGTERM)
        finally:
            os.kill(os.getpid(), signal.SIGTERM)
            cleaned = True
    assert cleaned

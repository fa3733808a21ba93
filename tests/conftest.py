import contextlib
import os
import shlex
from concurrent.futures import ThreadPoolExecutor

import hypothesis
import pytest
from typer.testing import CliRunner

os.environ["MLFLOW_DISABLE_TELEMETRY"] = "true"
os.environ["DVC_NO_ANALYTICS"] = "true"
for inherited in ("MLFLOW_TRACKING_URI", "DVC_ROOT", "DVC_STAGE", "DVC_EXP_NAME"):
    os.environ.pop(inherited, None)

hypothesis.settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, max_examples=50
)
hypothesis.settings.load_profile("seeded")


@pytest.fixture
def here(tmp_path, monkeypatch):
    """An empty working directory."""
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.fixture
def in_process(monkeypatch):
    """Workers as threads, which spares a test the seconds that importing torch takes."""
    from ppo_anneal.pipeline.runs import job
    from ppo_anneal.pipeline.runs.executors import Workers

    @contextlib.contextmanager
    def threads(count):
        with ThreadPoolExecutor(1) as executor:
            yield Workers([executor] * count)

    monkeypatch.setattr(job, "local_workers", threads)


@pytest.fixture
def cli(here, in_process):
    """Run `ppo-anneal` in an empty folder, check its exit code, and return what it printed."""
    from ppo_anneal.cli import app

    def run(line, code=0):
        result = CliRunner().invoke(app, shlex.split(line), catch_exceptions=False)
        assert result.exit_code == code, result.output
        return result.output

    return run

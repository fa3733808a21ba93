import contextlib
import gc
import os
import shlex
import shutil
from concurrent.futures import ThreadPoolExecutor

import hypothesis
import pytest
from typer.testing import CliRunner

from ppo_anneal.pipeline.runs.startup import collect_garbage_rarely

os.environ["MLFLOW_DISABLE_TELEMETRY"] = "true"
os.environ["DVC_NO_ANALYTICS"] = "true"
for inherited in ("MLFLOW_TRACKING_URI", "DVC_ROOT", "DVC_STAGE", "DVC_EXP_NAME"):
    os.environ.pop(inherited, None)

hypothesis.settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, max_examples=50
)
hypothesis.settings.load_profile("seeded")
collect_garbage_rarely()


def pytest_sessionfinish():
    gc.freeze()  # pytest would scan torch's and MLflow's objects again and again, for ten seconds


@pytest.fixture
def here(tmp_path, monkeypatch):
    """An empty working directory."""
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.fixture(scope="session")
def blank_database(tmp_path_factory):
    from ppo_anneal.pipeline.tracking import store

    path = tmp_path_factory.mktemp("blank") / "mlflow.db"
    store._create_if_empty(path)
    return path


@pytest.fixture
def database(here, blank_database):
    """Spares a subprocess the seconds that building MLflow's tables takes."""
    shutil.copy(blank_database, here)


@pytest.fixture
def in_process(monkeypatch, blank_database):
    """Workers as threads, and MLflow's tables built once. Each spares a test some seconds."""
    from ppo_anneal.pipeline.runs import job
    from ppo_anneal.pipeline.runs.executors import Workers
    from ppo_anneal.pipeline.tracking import store

    @contextlib.contextmanager
    def threads(count):
        with ThreadPoolExecutor(1) as executor:
            yield Workers([executor] * count)

    monkeypatch.setattr(job, "local_workers", threads)
    monkeypatch.setattr(
        store, "_create_if_empty", lambda path: path.exists() or shutil.copy(blank_database, path)
    )


@pytest.fixture
def cli(here, in_process):
    """Run `ppo-anneal` in an empty folder, check its exit code, and return what it printed."""
    from ppo_anneal.cli import app

    def run(line, code=0):
        result = CliRunner().invoke(app, shlex.split(line), catch_exceptions=False)
        assert result.exit_code == code, result.output
        return result.output

    return run

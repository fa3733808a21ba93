import compileall
import gc
import os
import shlex
import shutil
import signal
import sys
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import hypothesis
import pytest
from typer.testing import CliRunner

from ppo_anneal.pipeline.exits import collect_garbage_rarely
from ppo_anneal.runner.workers.pool import Workers, run_call

os.environ["OMP_NUM_THREADS"] = "1"  # two test processes share two cores
os.environ["SDL_VIDEODRIVER"] = os.environ["SDL_AUDIODRIVER"] = "dummy"
os.environ["MLFLOW_DISABLE_TELEMETRY"] = "true"
os.environ["DVC_NO_ANALYTICS"] = "true"
for inherited in (
    "MLFLOW_TRACKING_URI",
    "DVC_ROOT",
    "DVC_STAGE",
    "DVC_EXP_NAME",
    "PPO_ANNEAL_STORE",
):
    os.environ.pop(inherited, None)

hypothesis.settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, max_examples=50
)
hypothesis.settings.load_profile("seeded")
collect_garbage_rarely()


def pytest_configure(config):
    """Where Python writes no bytecode, each of hundreds of processes would compile the package."""
    if not hasattr(config, "workerinput"):
        compileall.compile_dir(Path(__file__).parents[1] / "src", quiet=1)


def pytest_sessionfinish():
    gc.freeze()  # pytest would scan torch's and MLflow's objects again and again, for ten seconds


@pytest.fixture
def here(tmp_path, monkeypatch):
    """An empty working directory."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))  # a command adds its project to that
    yield tmp_path
    for name, module in list(sys.modules.items()):  # another project may have one of that name
        file = vars(module).get("__file__") if module else None
        if str(file).startswith(str(tmp_path)) and not name.startswith("user_envs"):
            del sys.modules[name]


@pytest.fixture(scope="session", autouse=True)
def kernels():
    """Once, so that no test's own patience has to cover it."""
    from ppo_anneal.ppo.phases.task import compile_kernels

    compile_kernels()


@pytest.fixture(scope="session")
def blank_database(tmp_path_factory):
    from ppo_anneal.tracking import connection

    path = tmp_path_factory.mktemp("blank") / "mlflow.db"
    connection._bring_up_to_date(path)
    return path


@pytest.fixture
def database(here, blank_database):
    """Spares a subprocess the seconds that building MLflow's tables takes."""
    shutil.copy(blank_database, here)


class ThreadWorkers(Workers):
    """They see what the test has patched, and record nothing that a run reads."""

    def __init__(self, package, say):
        self.package, self._thread = package, ThreadPoolExecutor(1)

    def send(self, worker, call):
        return self._thread.submit(run_call, call._replace(notes_globals=False), True)

    def close(self):
        self._thread.submit(int).result()


@pytest.fixture
def in_process(here, monkeypatch, blank_database):
    """Workers as a thread, and MLflow's tables built once. Each spares a test some seconds."""
    from ppo_anneal.pipeline import open_project
    from ppo_anneal.tracking import connection

    bring_up_to_date = connection._bring_up_to_date

    def copy_blank(path):
        if not path.exists():
            shutil.copy(blank_database, path)
        bring_up_to_date(path)

    monkeypatch.setattr(open_project, "LocalWorkers", ThreadWorkers)
    monkeypatch.setattr(connection, "_bring_up_to_date", copy_blank)


@pytest.fixture
def processes(in_process, monkeypatch):
    """Real workers again, for a test that uses `cli`."""
    from ppo_anneal.pipeline import open_project
    from ppo_anneal.runner.workers.local import LocalWorkers

    monkeypatch.setattr(open_project, "LocalWorkers", LocalWorkers)


@pytest.fixture
def work(monkeypatch, in_process):
    """A function that gives the environment steps taken since its last call, by phase."""
    from ppo_anneal.envs.sync_vec_env import SyncVecEnv
    from ppo_anneal.ppo.run_spec import RunSpec

    steps, make_envs = Counter(), RunSpec.make_envs

    def counting(spec, interface, num_envs, purpose):
        envs = make_envs(spec, interface, num_envs, purpose)
        assert isinstance(envs, SyncVecEnv)  # a compiled rollout would never call `step`
        step = envs.step
        envs.step = lambda *given: steps.update({purpose: num_envs}) or step(*given)
        return envs

    def since_last_call():
        counted = dict(steps)
        steps.clear()
        return counted

    monkeypatch.setattr(RunSpec, "make_envs", counting)
    return since_last_call


@pytest.fixture
def cli(here, in_process):
    """Run `ppo-anneal` in an empty folder, check its exit code, and return what it printed."""
    from ppo_anneal.cli import app

    def run(line, code=0):
        result = CliRunner().invoke(app, shlex.split(line), catch_exceptions=False)
        assert result.exit_code == code, result.output
        return result.output

    return run


@pytest.fixture(autouse=True, scope="session")
def ctrl_c_is_heard():
    """A shell starts background jobs with SIGINT ignored, which their children would inherit."""
    signal.signal(signal.SIGINT, signal.default_int_handler)

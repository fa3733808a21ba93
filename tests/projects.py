"""Real projects in temporary folders, and real commands in them."""

import contextlib
import os
import re
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil
from ruamel.yaml import YAML

from ppo_anneal.config.dotted import merge, nest
from ppo_anneal.config.params_file import read_params
from ppo_anneal.config.ppo import UNIT_SCALE_VALUES

ROOT = Path(__file__).parents[1]
TINY = {
    "seeds": 2,
    "env.num_envs": 2,
    "network.hidden": [8],
    "pretrain.episodes": 2,
    "ppo.total_steps": 192,
    "ppo.rollout_steps": 32,
    "ppo.minibatch_size": 16,
    "ppo.epochs": 2,
    "ppo.value_lr": 0.02,
    "evaluate.episodes": 2,
    "compute.workers": 1,
}
# With these written out, `auto` does not play the environment before training does.
NO_AUTO = UNIT_SCALE_VALUES
STUDY = {"tiny": {"arms": {"constant": {}, "clip": {"schedule": {"value_clip_final": 0.2}}}}}
ENVIRONMENT = os.environ | {
    "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
    "PYTHONDONTWRITEBYTECODE": "",  # users have __pycache__ among the stages' dependencies
    "SHELL": "/bin/sh",  # what DVC runs stages with, whoever runs the tests
    **{f"GIT_{role}_NAME": "test" for role in ("AUTHOR", "COMMITTER")},
    **{f"GIT_{role}_EMAIL": "test@localhost" for role in ("AUTHOR", "COMMITTER")},
}


def write_params(folder, settings=None, studies=None):
    data = merge(merge(read_params(ROOT / "params.yaml"), nest(TINY)), nest(settings or {}))
    data["ablation"]["studies"] = studies or {}
    YAML().dump(data, Path(folder, "params.yaml"))


def sh(folder, *command, **variables):
    done = subprocess.run(
        command,
        cwd=folder,
        env=ENVIRONMENT | variables,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        timeout=240,
    )
    assert done.returncode == 0, done.stdout
    return done.stdout


def stages_run(output):
    return re.findall(r"Running stage '([^']+)'", output)


def stale(folder, **variables):
    """The stages that DVC would rerun, once the first has noted what they depend on."""
    from dvc.repo import Repo  # in this process, which spares two starts of its command line

    sh(folder, "python", "stages/inputs.py", **variables)
    with contextlib.chdir(folder), Repo() as repository:
        return set(repository.status()) - {"inputs"}


def checkout(folder, settings=None, studies=None):
    """A copy of the repository's pipeline, with tiny settings, not yet committed."""
    for name in ("src", "stages"):
        shutil.copytree(ROOT / name, folder / name)
    for name in (
        "dvc.yaml",
        ".gitignore",
        ".dvcignore",
        ".dvc/config",
        ".dvc/.gitignore",
        "data/datasets/.gitkeep",
        "data/ablation/.gitkeep",
    ):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(ROOT / name, folder / name)
    write_params(folder, settings, studies)
    sh(folder, "git", "init", "-q")
    return folder


def commit(folder):
    sh(folder, "git", "add", "-A")
    sh(folder, "git", "commit", "-qm", "test")


def outputs(folder, within=("models", "data")):
    files = (path for name in within for path in Path(folder, name).rglob("*") if path.is_file())
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in files}


def runs(uri, experiment="ppo-anneal"):
    """An MLflow client, and the experiment's runs."""
    from mlflow import MlflowClient

    client = MlflowClient(
        uri if isinstance(uri, str) else f"sqlite:///{uri.resolve() / 'mlflow.db'}"
    )
    return client, client.search_runs([client.get_experiment_by_name(experiment).experiment_id])


def curve(client, run, name):
    return sorted(
        (point.step, point.value) for point in client.get_metric_history(run.info.run_id, name)
    )


def wait_for(condition, seconds=120, every=0.1):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(every)
    return result


def wait_for_queue(folder):
    """Each question to DVC takes a second of CPU, which the experiments could use."""

    def ended():
        status = sh(folder, "dvc", "queue", "status")
        return not re.search("Queued|Running", status) and status

    assert "Failed" not in wait_for(ended, 240, every=4)


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def family(pid):
    with contextlib.suppress(psutil.NoSuchProcess):
        return [psutil.Process(pid), *psutil.Process(pid).children(recursive=True)]
    return []


def alive(process):
    with contextlib.suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


def kill(process):
    for member in family(process.pid) if process.poll() is None else ():
        with contextlib.suppress(psutil.NoSuchProcess):
            member.kill()
    process.wait()


@contextlib.contextmanager
def background(folder, *command, **variables):
    """Its output goes to `process.log`."""
    with tempfile.NamedTemporaryFile() as log:
        process = subprocess.Popen(
            command,
            cwd=folder,
            env=ENVIRONMENT | variables,
            stdout=log,
            stderr=log,
            start_new_session=True,
            # A shell's background job ignores Ctrl-C, and its children inherit that.
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
        )
        process.log = Path(log.name)
        try:
            yield process
        finally:
            kill(process)


# CartPole, stepped in Python. If $PAUSE names a file, the first process to train on it outlasts
# one slice of work in its second update, then writes its id to the file and hangs in its third.
PAUSING = """
import os, pathlib, time
import gymnasium
from gymnasium.envs.classic_control import CartPoleEnv
from ppo_anneal.runner.workers.dispatch import SLICE_SECONDS

slept = False

class Pausing(CartPoleEnv):
    steps = 0

    def step(self, action):
        global slept
        self.steps += 1
        flag = os.environ.get("PAUSE")
        if flag and not os.path.exists(flag):
            if self.steps == 60 and not slept:
                slept = True
                time.sleep(SLICE_SECONDS)
            if self.steps == 80:
                pathlib.Path(flag).write_text(str(os.getpid()))
                time.sleep(200)
        return super().step(action)

gymnasium.registry.pop("Pausing-v0", None)  # an earlier test's
gymnasium.register("Pausing-v0", f"{__name__}:Pausing", max_episode_steps=50)
"""
PAUSING_SETTINGS = NO_AUTO | {
    "env.id": "user_envs.pausing:Pausing-v0",
    "pretrain.episodes": 0,
    "network.lstm": 4,
    "env.normalize_observations": True,
    "schedule.value_clip_final": 0.2,
}


def add_pausing_env(folder):
    (folder / "src/user_envs").mkdir(parents=True, exist_ok=True)
    (folder / "src/user_envs/__init__.py").touch()
    (folder / "src/user_envs/pausing.py").write_text(PAUSING)


def first_release_params():
    """Its text, less the one key that `upgrade` removes."""
    return re.sub(r"  compile: .*\n", "", (ROOT / "tests/fixtures/params-v1.yaml").read_text())

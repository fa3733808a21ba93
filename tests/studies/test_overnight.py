"""A study of a real Stable-Baselines3 script meets all that can happen in a night."""

import json
import os
import signal
import sys
from pathlib import Path

import pandas as pd
import pytest
from projects import background, wait_for
from ruamel.yaml import YAML

SCRIPT = """
import os, sys, time
folder, seed, rate = sys.argv[1], int(sys.argv[2]), float(sys.argv[3])
if os.path.exists(f"crash-{rate}-{seed}"):
    sys.exit("CUDA out of memory")
if os.path.exists(f"hang-{rate}-{seed}"):
    print("waiting for the simulator")
    time.sleep(600)

from stable_baselines3 import PPO
from stable_baselines3.common.env_util import make_vec_env

STEPS = 256
envs = make_vec_env("CartPole-v1", 8, seed=100 * seed, monitor_dir=folder)
model = PPO("MlpPolicy", envs, rate, n_steps=32, batch_size=256, n_epochs=5, seed=seed)
model.learn(STEPS).save(f"{folder}/model.zip")
"""


def summary(out):
    found = json.loads(Path(out, "data/report/summary.json").read_text())
    runs = [run for run in found["runs"] if run["arm"] != "configured"]
    states = {(run["arm"], run["seed"]): (run["state"], run["note"]) for run in runs}
    return found["recommendations"][0], states


@pytest.mark.usefixtures("processes")
def test_a_crash_a_hang_a_ctrl_c_and_an_edit_end_in_the_right_pick(cli, here):
    Path("train.py").write_text(SCRIPT)
    arms = {"frozen": {}, "learning": {"hyperparams": {"rate": 0.003}}}
    params = {
        "seeds": 2,
        "trainer": {"command": f"{sys.executable} train.py {{folder}} {{seed}} {{rate}}"},
        "hyperparams": {"rate": 0.0},
        "ablation": {"studies": {"rate": {"arms": arms}}},
        "compute": {"workers": 1},
    }
    YAML().dump(params, Path("params.yaml"))

    # One run hangs, and in the morning the user presses Ctrl-C.
    Path("hang-0.0-1").touch()
    with background(here, "ppo-anneal", "compare", "--out", "first") as job:
        wait_for(lambda: job.poll() or any(map(is_waiting, here.rglob("seed_1.log"))), 240)
        os.killpg(job.pid, signal.SIGINT)
        assert job.wait(120) == 130, job.log.read_text()
    assert {key: state for key, (state, _) in summary("first")[1].items()} == {
        ("frozen", 0): "finished",
        ("learning", 0): "finished",
        ("frozen", 1): "unfinished",
    }
    assert Path("first/models/ablation/rate/learning/ppo/seed_0/model.zip").exists()

    # The script trained too briefly. Once that is mended, one run crashes every time.
    Path("train.py").write_text(SCRIPT.replace("STEPS = 256", "STEPS = 4096"))
    Path("hang-0.0-1").rename("crash-0.0-1")
    output = cli("compare --out second")
    assert "train.py changed: the store held 2 of them" in output
    assert output.count("is tried again") == 1
    state, note = summary("second")[1]["frozen", 1]
    assert (state, note.endswith("CUDA out of memory")) == ("failed", True)

    # A comment retrains nothing. The failed run is tried anew, and now hangs until its timeout.
    Path("train.py").write_text("# a comment\n" + Path("train.py").read_text())
    Path("crash-0.0-1").rename("hang-0.0-1")
    output = cli("compare --out second -S trainer.timeout=2 -S trainer.retries=0")
    assert "finished in" not in output
    pick, states = summary("second")
    assert "did not end within trainer.timeout" in states.pop(("frozen", 1))[1]
    assert [state for state, _ in states.values()] == ["finished"] * 3
    assert pick["arm"] == "learning"
    scores = pd.read_csv("second/data/report/scores.csv").query("seed == 0").set_index("arm")
    assert scores.final_return["learning"] > 1.5 * scores.final_return["frozen"]


def is_waiting(output):
    return "waiting" in output.read_text()

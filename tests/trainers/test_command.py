"""`trainer.command`: any script, with or without `current_run`."""

import json
import re
import shutil
import subprocess
import sys
import textwrap
import time
from pathlib import Path

import pandas as pd
import pytest
from projects import ENVIRONMENT, ROOT, alive, background, family, wait_for
from ruamel.yaml import YAML

from ppo_anneal.config.dotted import merge, nest
from ppo_anneal.config.external import ExternalConfig
from ppo_anneal.runner import progress
from ppo_anneal.trainers.command import placeholders

PLAIN = """
import json, pathlib, sys, rules
folder, seed, start, end, *rest = sys.argv[1:]
pathlib.Path(folder, "arguments.json").write_text(json.dumps(rest))
first, last = (rules.GAIN * float(rate) + int(seed) for rate in (start, end))
pathlib.Path(folder, "progress.csv").write_text(f"step,return\\n100,{first}\\n200,{last}\\n")
"""
AWARE = """
import ppo_anneal
run = ppo_anneal.current_run()
for step in range(3):
    run.log(step + 1, run.at(step / 2)["lr"])
run.finish(run.seed + 0.5)
"""
PYTHON = sys.executable
COMMAND = f"{PYTHON} script.py {{folder}} {{seed}} {{lr}} {{lr_final}}"


def project(script=PLAIN, command=COMMAND, **settings):
    Path("script.py").write_text(script)
    Path("rules.py").write_text("GAIN = 10")
    data = {"seeds": 2, "trainer": {"command": command}, "hyperparams": {"lr": 4.0}}
    YAML().dump(merge(data, nest(settings | {"compute.workers": 1})), Path("params.yaml"))


def returns(cli, out, options=""):
    output = cli(f"train --no-tracking --out {out} {options}")
    telemetry = pd.read_csv(Path(out.strip("'"), "data/train/telemetry.csv"))
    return telemetry["train/episode_return"].tolist(), output


@pytest.mark.usefixtures("processes")
def test_an_unmodified_script_is_reused_until_it_or_what_it_imports_changes(cli):
    project(**{"schedule.lr_final": 2.0})
    assert returns(cli, "a")[0] == [40, 20, 41, 21]
    Path("unrelated.py").write_text("")
    assert "train: 2 runs done (2 reused)" in returns(cli, "b")[1]
    Path("rules.py").write_text("GAIN = 50")
    found, output = returns(cli, "c")
    assert found == [200, 100, 201, 101]
    assert "rules.py changed" in output
    Path("script.py").write_text(PLAIN.replace("+ int(seed)", "- int(seed)"))
    assert returns(cli, "d")[0] == [200, 100, 199, 99]


def test_its_last_evaluation_counts_though_its_curve_ends_before_that(cli):
    """A Monitor file lacks the steps of the episodes that were still running."""
    evaluation = "numpy.savez(folder + '/evaluations.npz', timesteps=[300], results=[[6, 8]])"
    project(f"{PLAIN}import numpy; {evaluation}", seeds=1)
    assert "Evaluation return 7.0" in returns(cli, "a")[1]


def test_values_stay_single_arguments(cli):
    awkward = "a b; touch hacked $(touch hacked) \"'{seed}"
    project(command=COMMAND + " {note} --x={note}", **{"hyperparams.note": awkward, "seeds": 1})
    returns(cli, "a")
    given = json.loads(Path("a/models/ppo/seed_0/arguments.json").read_text())
    assert given == [awkward, f"--x={awkward}"]
    assert not Path("hacked").exists()


def test_a_script_that_asks_for_its_run_gets_any_schedule(cli):
    project(AWARE, f"{PYTHON} script.py", schedule={"lr_final": 1.0, "lr_shape": "geometric"})
    assert returns(cli, "a")[0] == pytest.approx([4, 2, 1] * 2)
    assert pd.read_csv("a/data/evaluate/episodes.csv")["return"].tolist() == [0.5, 1.5]


def test_asking_for_the_run_imports_nothing_heavy():
    code = "import sys, ppo_anneal; ppo_anneal.current_run; print(*sys.modules)"
    imported = subprocess.check_output([PYTHON, "-c", code], text=True).split()
    assert not {"numpy", "torch", "pandas", "pydantic"} & set(imported)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"schedule": {"lr_final": 1.0, "lr_shape": "cosine"}}, "is no straight line"),
        ({"hyperparams.gamma": 0.9}, "hyperparams.gamma would have no effect"),
        ({"command": COMMAND.replace("{seed}", "0")}, "has no {seed}"),
        ({"command": COMMAND.replace("{lr}", "{rl}")}, "{rl}, which is no placeholder"),
        ({"hyperparams.agent.lr": 0.9}, "add {agent.lr} to trainer.command"),
        ({"command": COMMAND + " x={*lr}"}, "must be an argument of its own"),
        ({"command": COMMAND + " > log"}, "runs without a shell"),
        ({"command": COMMAND.replace("script", "scrpt")}, "names scrpt.py, which is not in"),
        ({"command": COMMAND.replace("{lr_final}", "1"), "schedule.lr_final": 1}, "{lr_final}"),
    ],
)
def test_what_would_never_reach_the_script_is_refused_before_it_runs(settings, message, cli):
    project("open('ran', 'w')", **settings)
    assert message in cli("train", code=2)
    assert not Path("ran").exists()


@pytest.mark.parametrize(
    ("script", "message"),
    [
        ("print('loading'); 1 / 0", r"seed 1: script.py failed \(exit code 1.*loading.*ZeroDiv"),
        ("print('all done')", "seed 0: script.py left no curve.*all done"),
    ],
)
def test_a_crash_or_a_missing_curve_is_named_with_the_end_of_its_output(script, message, cli):
    project(script)
    assert re.search(message, cli("train --no-tracking", code=1), re.DOTALL)


SPAWNS = """
import subprocess
child = subprocess.Popen(["sleep", "200"], start_new_session=True)
open("child.pid", "w").write(str(child.pid))
"""


def child():
    return int(wait_for(lambda: Path("child.pid").exists() and Path("child.pid").read_text()))


@pytest.mark.usefixtures("processes")
def test_no_process_outlives_its_run(cli):
    project(SPAWNS + PLAIN, seeds=1)
    returns(cli, "a")
    assert not any(map(alive, family(child())))


def test_none_outlives_a_stage_that_is_killed(here, tmp_path_factory):
    project(SPAWNS + "child.wait()", seeds=1)
    temporary = tmp_path_factory.mktemp("tmp")
    with background(here, "ppo-anneal", "train", "--no-tracking", TMPDIR=str(temporary)) as stage:
        (process,) = family(child())
        assert any(temporary.iterdir())
        stage.kill()
        wait_for(lambda: not alive(process) and not any(temporary.iterdir()), 60)


@pytest.mark.usefixtures("processes")
def test_a_study_reads_logs_from_a_place_of_the_scripts_own(cli):
    script = "import os, sys; os.makedirs(sys.argv[1])\n" + PLAIN
    arms = {"constant": {}, "rising": {"schedule": {"lr_final": 9.0}}}
    settings = {"trainer.logs": "out/*_{id}", "ablation.studies.s": {"arms": arms}, "seeds": 6}
    project(script, COMMAND.replace("{folder}", "out/x_{id}"), **settings)
    assert "Ship rising" in cli("compare --out a")
    assert "12 reused" in cli("compare --out b")


def test_flags_nulls_lists_and_nested_names_reach_the_script_as_it_expects(cli):
    hyperparams = {"on": "--anneal", "off": "", "unset": None, "sizes": [64, 32], "none": []}
    hyperparams |= {"agent": {"rate": 0.5, "zero": 0, "wide": False}}
    words = "{on} {off} {unset} resume={unset} --sizes {*sizes} {*none} {*unset} sizes={sizes}"
    words += " {agent.rate} {agent.rate_final} {agent.zero} {agent.wide}"
    schedule = {"agent": {"rate_final": 0.25}}
    project(command=f"{COMMAND} {words}", seeds=1, hyperparams=hyperparams, schedule=schedule)
    returns(cli, "a")
    assert json.loads(Path("a/models/ppo/seed_0/arguments.json").read_text()) == [
        *("--anneal", "resume=null", "--sizes", "64", "32", "sizes=[64, 32]"),
        *("0.5", "0.25", "0", "False"),
    ]


def test_on_windows_a_backslash_stays_in_its_path(monkeypatch):
    monkeypatch.setattr(placeholders, "BACKSLASH_ESCAPES", False)
    config = ExternalConfig(trainer={"command": r'.venv\Scripts\python "my src\a.py" #{seed}'})
    arguments = placeholders.arguments_of(config, placeholders.placeholder_values(config))
    assert arguments == [r".venv\Scripts\python", r"my src\a.py", "#0"]


def test_the_hydra_example_gets_its_settings(cli, monkeypatch):
    shutil.copytree(ROOT / "examples/hydra", ".", dirs_exist_ok=True)
    monkeypatch.setenv("PATH", ENVIRONMENT["PATH"])
    small = "-S seeds=1 -S hyperparams.total_steps=512 -S hyperparams.agent.hidden=[8,4]"
    assert returns(cli, "'a (é)'", f"{small} -S schedule.agent.lr_final=1e-5")[0]
    seen = YAML(typ="safe").load(Path("a (é)/models/ppo/seed_0/.hydra/config.yaml"))["agent"]
    assert seen == {
        "lr": 1e-3,
        "lr_end": 1e-5,
        "hidden": [8, 4],
        "target_kl": None,
        "normalize_advantage": True,
    }


def test_two_jobs_that_log_to_one_place_each_get_their_own_scores(here):
    """The first script stays until the second job has had time to start its own."""
    script = """
import pathlib, sys, time
seed, rate = sys.argv[1:]
logs = pathlib.Path("logs")
logs.mkdir(exist_ok=True)
(logs / "progress.csv").write_text(f"step,return\\n1,{rate}\\n2,{rate}\\n")
open(f"started-{rate}", "w")
while not pathlib.Path("both-asked").exists():
    time.sleep(0.05)
"""
    project(script, f"{PYTHON} script.py {{seed}} {{lr}}", seeds=1, **{"trainer.logs": "logs"})
    train = ("ppo-anneal", "train", "--no-tracking", "--out")
    with background(here, *train, "a", "-S", "hyperparams.lr=1") as first:
        wait_for(lambda: Path("started-1").exists() or first.poll() is not None)
        with background(here, *train, "b", "-S", "hyperparams.lr=7") as second:
            folder = Path("b/models/ppo/seed_0")  # its worker removes our mark as it begins
            wait_for(lambda: Path("b/progress.log").exists() and not any(folder.iterdir()))
            time.sleep(1)
            assert not Path("started-7").exists()
            Path("both-asked").touch()
            assert [first.wait(120), second.wait(120)] == [0, 0], second.log.read_text()
    tables = [pd.read_csv(f"{out}/data/train/telemetry.csv") for out in "ab"]
    assert [set(table["train/episode_return"]) for table in tables] == [{1}, {7}]


@pytest.mark.usefixtures("processes")
def test_a_hang_shows_in_piped_output_until_the_timeout_ends_it_and_its_children(cli, monkeypatch):
    monkeypatch.setattr(progress, "FIRST_SILENCE_SECONDS", 0.5)
    hang = "import sys\nif sys.argv[2] == '1':" + textwrap.indent(SPAWNS, " ")
    script = f"{hang} print('connecting'); child.wait()\n{PLAIN}"
    project(script, **{"trainer.timeout": 3, "trainer.retries": 0})
    output = returns(cli, "a")[1]
    assert re.search(r"still running: configured, seed 1 \(for ", output)
    assert "did not end within trainer.timeout = 3 s. Its output ends: connecting" in output
    assert Path("a/models/ppo/seed_1/command-output.log").read_text() == "connecting\n"
    assert not any(map(alive, family(child())))
    log = Path("a/progress.log").read_text()
    assert re.search(r"seed 0 finished in .*; 1 of 2 runs, about .* left\n", log)
    assert "seed 1 failed; 2 of 2 runs\n" in log


SEES_GPU = """
import os, pathlib, sys, time
seen = f"{os.environ['CUDA_VISIBLE_DEVICES']} {sys.argv[-1]}"
pathlib.Path(sys.argv[1], "gpu.txt").write_text(seen)
"""


@pytest.mark.usefixtures("processes")
@pytest.mark.parametrize(("visible", "seen"), [(None, {"2 2", "0 0"}), ("4,5,6", {"6 2", "4 0"})])
def test_each_worker_sees_only_its_own_gpu(visible, seen, cli, monkeypatch):
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    project(SEES_GPU + PLAIN, COMMAND + " {gpu}")
    assert "has {gpu}, so set compute.gpus" in cli("train", code=2)
    if visible:
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
        assert "leaves 3 of the GPUs" in cli("train -S compute.gpus=[3]", code=2)
    returns(cli, "a", "-S compute.workers=auto -S compute.gpus=[2,0]")
    assert {path.read_text() for path in Path("a").rglob("gpu.txt")} == seen
    assert "(2 reused)" in returns(cli, "b", "-S compute.gpus=[1]")[1]

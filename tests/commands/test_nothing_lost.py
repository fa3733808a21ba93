"""We delete or overwrite only what we made."""

import shlex
from pathlib import Path

import pytest
from projects import STUDY, commit, outputs, runs, sh, write_params

from ppo_anneal.ppo.kernels.cache import cache_folder

NAMES = ("notes.txt", "v1/model.pt", "jobs/1-notes.txt", "ab/" + "c" * 22, "sub/.gitignore")


def plant(*folders):
    planted = {}
    for folder in folders:
        for name in NAMES:
            path = Path(folder, name)
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(f"mine: {path}")
            planted[path] = path.read_bytes()
    return planted


def test_files_planted_in_every_folder_survive_every_command(cli, here, monkeypatch):
    monkeypatch.setenv("PPO_ANNEAL_STORE", "store")
    cache_folder()  # compiled code stays where it is
    monkeypatch.setenv("PPO_ANNEAL_CACHE", "cache")
    folders = [".", "src", "src/user_envs", "stages", "models", "data", "data/datasets", "runs"]
    folders += ["out", "out/data", "store", "store/ppo-anneal-store", "cache", "cache/kernels"]
    folders += ["cache/digests", "mlartifacts", ".ppo-anneal", ".ppo-anneal/resume"]
    planted = plant(*folders, ".ppo-anneal/inputs", ".ppo-anneal/store")
    cli("init")
    cli("preset pendulum")
    cli("upgrade")
    write_params(here, studies=STUDY)
    cli("compare --out out")
    planted |= plant("out/models/ppo", "out/data/report", "out/data/ablation/tiny/clip/train")
    for command in (
        "check",
        "train",
        "compare --out out --seeds 3",
        "search policy_lr --budget 4",
        "export out --out policy.onnx",
        "export out --out policy.onnx",
        "play out --episodes 1 --out policy.gif",
        "play out --episodes 1 --out policy.gif",
        "record --episodes 1 --out data/datasets/random-v0",
        "sync out",
        "gc --max-gb 0",
    ):
        cli(command)
    assert {path: path.read_bytes() for path in planted} == planted


@pytest.mark.parametrize(
    ("name", "command"),
    [
        ("o/settings.json", "train --out o"),
        ("o/data/report/report.md", "train --out o"),
        ("o/data/ablation/tiny/notes.txt", "compare --out o"),
        ("o/models/controls/notes.txt", "compare --out o"),
        ("o/models/ablation/schedules/my.pt", "init o"),
        ("o/data/verdict.json", "init o"),
        ("o/notes.txt", "record --out o"),
    ],
)
def test_a_file_in_the_way_is_refused_and_stays(name, command, cli, here):
    write_params(here, studies=STUDY)
    Path(name).parent.mkdir(parents=True)
    Path(name).write_text("{}")
    assert "error: " in cli(command, code=2)
    assert outputs(here, ["o"]) == {name: b"{}"}


def test_an_export_or_a_gif_replaces_only_an_earlier_one(cli, here):
    write_params(here)
    cli("train --out a --no-tracking")
    Path("my.pt").write_bytes(checkpoint := Path("a/models/ppo/seed_0.pt").read_bytes())
    Path("cat.gif").write_bytes(b"GIF89a")
    assert "did not write it" in cli("export my.pt --out my.pt", code=2)
    assert "did not write it" in cli("play my.pt --out cat.gif", code=2)
    assert (Path("my.pt").read_bytes(), Path("cat.gif").read_bytes()) == (checkpoint, b"GIF89a")


def test_another_search_does_not_take_a_searchs_folder(cli, here):
    write_params(here)
    cli("search policy_lr --budget 4 --out a")
    assert "other settings" in cli("search entropy_coef --budget 4 --out a", code=2)


def everything_in_mlflow(folder):
    found = {}
    for experiment in ("ppo-anneal", "ppo-anneal-seeds"):
        found |= {run.info.run_id: run.to_dictionary() for run in runs(folder, experiment)[1]}
    return found, outputs(folder, ["mlartifacts"])


def test_notes_stay_and_restoring_changes_nothing_in_mlflow(cli, here):
    write_params(here, studies=STUDY)
    cli("compare --out a")
    client, found = runs(here)
    (run,) = (run for run in found if run.data.tags["arm"] == "configured")
    note = run.data.tags["mlflow.note.content"] + "\nShow this one to the team."
    client.set_tag(run.info.run_id, "mlflow.note.content", note)
    before = everything_in_mlflow(here)
    cli("sync a")
    cli("compare --out a")
    cli(run.data.tags["restore"].removeprefix("ppo-anneal"))
    assert everything_in_mlflow(here) == before
    (restored,) = here.glob("runs/restored-*/models")
    assert outputs(restored, ["ppo"]) == outputs("a/models", ["ppo"])

    cli("train")  # the same runs, under a report of their own
    after = everything_in_mlflow(here)
    assert all(old.items() <= new.items() for old, new in zip(before, after, strict=True))


def test_each_experiment_keeps_its_own_verdicts_report_and_restore_commands(cli, here, database):
    cli("init")
    write_params(here, {"ablation.metric": "return_auc"}, STUDY)
    commit(here)
    sh(here, "dvc", "exp", "run", "--temp", "--name", "a")
    before = everything_in_mlflow(here)
    sh(here, "dvc", "exp", "run", "--temp", "--name", "b", "-S", "ablation.metric=max_drawdown")
    after = everything_in_mlflow(here)
    assert all(old.items() < new.items() for old, new in zip(before, after, strict=True))
    clips = {
        run.data.tags["dvc.experiment"]: run.data
        for run in runs(here)[1]
        if run.data.tags["arm"] == "clip"
    }
    assert clips["a"].tags["report"] != clips["b"].tags["report"]
    assert clips["a"].metrics["train/entropy"] == clips["b"].metrics["train/entropy"]
    sh(here, "dvc", "exp", "remove", "b")
    sh(here, *shlex.split(clips["a"].tags["restore"]))
    assert len(list(here.glob("runs/restored-*/seed_*.pt"))) == 2

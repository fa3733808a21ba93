"""A project that the first release's `init` made and ran. Never regenerate these fixtures."""

import json
import shutil
import tarfile
from pathlib import Path

import pandas as pd
import pytest
from projects import ROOT, commit, curve, outputs, runs, sh, stages_run, stale

from ppo_anneal import load_policy
from ppo_anneal.cli import released
from ppo_anneal.config.params_file import read_params
from ppo_anneal.pipeline import stages

FIXTURES = ROOT / "tests/fixtures"
STAGES = ["pretrain", "train", "evaluate", "ablate@tiny", "report"]
MIRROR = "src/dvc.yaml:package"


@pytest.fixture
def project(here):
    with tarfile.open(FIXTURES / "project-v1.tar.xz") as archive:
        archive.extractall(here, filter="data")
    sh(here, "git", "init", "-q")
    commit(here)
    return here


def test_what_it_stored_opens_whole(project, cli):
    recorded = json.loads((FIXTURES / "project-v1-actions.json").read_text())
    policy = load_policy("models/ppo/seed_1.pt")
    actions = [policy.act(observation).tolist() for observation in recorded["observations"]]
    assert actions == [pytest.approx(action, abs=1e-5) for action in recorded["actions"]]

    before = {run.info.run_id: run.data for run in runs(project)[1]}
    assert "MLflow holds 3 arms; 0 points" in cli("sync")
    client, found = runs(project)
    assert {run.info.run_id: run.data.metrics for run in found} == {
        name: data.metrics for name, data in before.items()
    }
    (run,) = (run for run in found if run.data.tags["arm"] == "configured")
    entropy = pd.read_csv("data/train/curves.csv")["train/entropy"].tolist()
    assert [value for _, value in curve(client, run, "train/entropy")] == pytest.approx(entropy)
    assert len(client.list_artifacts(run.info.run_id, "report")) == 4


def test_its_outputs_give_the_same_verdicts(project, in_process, monkeypatch):
    before = json.loads(Path("data/report/summary.json").read_text())["comparisons"]
    stages.report()
    after = json.loads(Path("data/report/summary.json").read_text())["comparisons"]
    for old, new in zip(before, after, strict=True):
        assert {key: new[key] for key in old} == pytest.approx(old)


def test_it_runs_unchanged_reruns_for_new_code_and_upgrades(project, cli, monkeypatch):
    files = outputs(project, ["stages", "src/user_envs"]) | {"": Path("dvc.yaml").read_bytes()}
    assert stages_run(sh(project, "dvc", "repro")) == [MIRROR, *STAGES]
    assert files.pop("") == Path("dvc.yaml").read_bytes()
    assert files.items() <= outputs(project, ["stages", "src/user_envs"]).items()
    assert stale(project, MIRROR) == set()

    with monkeypatch.context() as patch:  # as an upgrade of our result code would do
        patch.setattr(released, "result_code_digest", lambda: "newer")
        patch.chdir("src")
        shutil.rmtree("ppo_anneal")
        released.mirror()
    assert set(STAGES[:4]) <= set(json.loads(sh(project, "dvc", "status", "--json")))

    for key in (
        "compute.backend=torch",
        "ppo.evaluate_every=64",
        "ablation.studies.tiny.max_seeds=4",
    ):
        assert "run `ppo-anneal upgrade`" in cli(f"check -S {key}", code=2)
    mine = "  mine:\n    cmd: echo mine  # my comment\n\n  report:\n"
    Path("dvc.yaml").write_text(Path("dvc.yaml").read_text().replace("  report:\n", mine))
    trained = outputs(project, ["models/ppo"])
    assert "Changed dvc.yaml, params.yaml" in cli("upgrade")
    assert "It is up to date" in cli("upgrade")
    assert "echo mine  # my comment" in Path("dvc.yaml").read_text()
    assert not Path("src/ppo_anneal").exists()
    assert "valid" in cli("check -S ppo.evaluate_every=64")
    ours, shipped = (read_params(folder / "dvc.yaml")["stages"] for folder in (project, ROOT))
    for name, stage in shipped.items():
        for field in ("deps", "params", "outs", "metrics"):
            listed = (each.get("do", each).get(field, []) for each in (ours[name], stage))
            assert sorted(next(listed)) == sorted(next(listed))

    commit(project)
    output = sh(project, "dvc", "exp", "run", "-S", "env.timeout=99", "report")
    assert "train: 2 learners done (2 reused)" in output
    assert outputs(project, ["models/ppo"]) == trained
    assert "verdict" in json.loads(Path("data/verdict.json").read_text())

"""Projects that each release's `init` made and ran. Never regenerate these fixtures."""

import json
import tarfile
from pathlib import Path

import pandas as pd
import pytest
from projects import ROOT, commit, curve, outputs, runs, sh, stages_run, stale

from ppo_anneal import load_policy
from ppo_anneal.config.params_file import read_params
from ppo_anneal.pipeline import stages

FIXTURES = ROOT / "tests/fixtures"


def unpack(version, folder):
    with tarfile.open(FIXTURES / f"project-{version}.tar.xz") as archive:
        archive.extractall(folder, filter="data")
    sh(folder, "git", "init", "-q")
    commit(folder)


@pytest.mark.parametrize(("version", "arms"), [("v1", 3), ("v2", 11), ("v3", 11)])
def test_what_it_stored_opens_whole(version, arms, here, cli):
    unpack(version, here)
    recorded = json.loads((FIXTURES / f"project-{version}-actions.json").read_text())
    policy = load_policy("models/ppo/seed_1.pt")
    actions = [policy.act(observation).tolist() for observation in recorded["observations"]]
    assert actions == [pytest.approx(action, abs=1e-5) for action in recorded["actions"]]

    before = {run.info.run_id: (run.data.metrics, run.data.tags) for run in runs(here)[1]}
    if version == "v1":
        cli("upgrade")
    assert f"MLflow holds {arms} arms; 0 points" in cli("sync")
    client, found = runs(here)
    assert {run.info.run_id: (run.data.metrics, run.data.tags) for run in found} == before
    (run,) = (run for run in found if run.data.tags["arm"] == "configured")
    entropy = pd.read_csv("data/train/curves.csv")["train/entropy"].tolist()
    assert [value for _, value in curve(client, run, "train/entropy")] == pytest.approx(entropy)
    (holder,) = (run for run in found if "ppo_anneal.report" in run.data.tags)
    assert len(client.list_artifacts(holder.info.run_id, "report")) == 4


@pytest.mark.parametrize("version", ["v1", "v2", "v3"])
def test_its_outputs_give_the_same_scores_and_verdicts(version, here, cli):
    """Before 0.3, the areas did not charge pretraining's steps.

    The arm `clip` of 0.1's project ties with the baseline, which made it `identical` before 0.4.
    """

    def reported():
        comparisons = json.loads(Path("data/report/summary.json").read_text())["comparisons"]
        verdicts = [(row["study"], row["arm"], row["verdict"]) for row in comparisons]
        scores = pd.read_csv("data/report/scores.csv")
        return verdicts, scores.sort_values(["study", "arm", "seed"], ignore_index=True)

    unpack(version, here)
    verdicts, scores = reported()
    if version == "v1":
        cli("upgrade")
        verdicts[0] = ("tiny", "clip", "too_few_seeds")
    stages.report()
    assert reported()[0] == verdicts
    changed = [] if version == "v3" else ["return_auc", "evaluation_auc"]
    same = scores.columns.drop(changed, errors="ignore")
    pd.testing.assert_frame_equal(reported()[1][same], scores[same])


@pytest.mark.parametrize("version", ["v2", "v3"])
def test_a_project_of_0_2_or_0_3_runs_unchanged(version, here):
    unpack(version, here)
    assert stages_run(sh(here, "dvc", "repro"))[-2:] == ["controls", "report"]
    assert sh(here, "git", "status", "--porcelain").split() == ["M", "dvc.lock"]
    assert stale(here) == set()
    summary = json.loads(Path("data/report/summary.json").read_text())
    assert [row["study"] for row in summary["recommendations"]] == ["tiny", "tuned"]


@pytest.mark.parametrize("version", ["v1", "v2", "v3"])
def test_upgrade_gives_todays_pipeline_and_keeps_the_users_edits(version, here, cli):
    unpack(version, here)
    mine = "  mine:\n    cmd: echo mine  # my comment\n\n  report:\n"
    Path("dvc.yaml").write_text(Path("dvc.yaml").read_text().replace("  report:\n", mine))
    assert ("Changed dvc.yaml" in cli("upgrade")) == (version != "v3")
    assert "It is up to date" in cli("upgrade")
    assert "echo mine  # my comment" in Path("dvc.yaml").read_text()
    assert "valid" in cli("check")
    ours, shipped = (read_params(folder / "dvc.yaml")["stages"] for folder in (here, ROOT))
    for name, stage in shipped.items():
        for field in ("deps", "params", "outs", "metrics"):
            listed = (each.get("do", each).get(field, []) for each in (ours[name], stage))
            assert sorted(next(listed)) == sorted(next(listed))


def test_a_project_of_0_1_is_told_to_upgrade_and_then_works(here, cli):
    unpack("v1", here)
    assert "run `ppo-anneal upgrade`" in cli("check", code=2)
    cli("upgrade")
    assert not Path("src/dvc.yaml").exists()
    commit(here)
    sh(here, "dvc", "exp", "run", "-S", "ppo.evaluate_every=64")
    assert "models/ppo/best/seed_1.pt" in outputs(here)
    assert "verdict" in json.loads(Path("data/verdict.json").read_text())


def test_upgrade_and_preset_keep_windows_line_endings(here, cli, monkeypatch):
    unpack("v2", here)
    files = [Path("dvc.yaml"), Path("params.yaml")]
    for file in files:
        file.write_bytes(file.read_bytes().replace(b"\n", b"\r\n"))
    assert "Changed dvc.yaml" in cli("upgrade")
    monkeypatch.setenv("PATH", "")  # --force needs no git
    cli("preset pendulum --force")
    assert "Pendulum-v1" in Path("params.yaml").read_text()
    for file in files:
        assert b"\n" not in file.read_bytes().replace(b"\r\n", b"")

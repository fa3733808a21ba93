"""MLflow shows the report's own figures and reasons."""

import json
from pathlib import Path

import pytest
from projects import runs

from ppo_anneal.analysis.formatting import number
from ppo_anneal.config.ppo import PPOConfig
from ppo_anneal.config.project import Arm
from ppo_anneal.tracking.judgement import judgement_of

# Every rate ends near 100, so that seeds are added. A higher one gets there sooner.
TRAINER = """
import random

def train(run):
    rate = run.hyperparams["lr"]
    luck = random.Random(f"{run.seed} {rate}").gauss(0, run.hyperparams["noise"])
    for step in range(1, 11):
        run.log(step, min(100, 100 * rate * step) + luck)
    return 100 + luck
"""


def compare(cli, rate, noise, **study):
    """It returns the summary, and each arm's MLflow run."""
    Path("rates.py").write_text(TRAINER)
    arms = {"slow": {"hyperparams": {"lr": 0.1}}, "fast": {"hyperparams": {"lr": 0.5}}}
    settings = {
        "trainer": {"function": "rates:train"},
        "hyperparams": {"lr": rate, "noise": noise},
        "seeds": 8,
        "ablation": {"studies": {"rates": {"arms": arms, **study}}},
    }
    Path("params.yaml").write_text(json.dumps(settings))
    cli("compare --out a")
    found = {run.data.tags["arm"]: run.data for run in runs(Path())[1]}
    return json.loads(Path("a/data/report/summary.json").read_text()), found


@pytest.mark.parametrize(("rate", "holder"), [(0.2, "configured"), (0.5, "fast")])
def test_figures_are_the_reports_and_each_added_seed_has_a_run(rate, holder, cli):
    """With a rate of 0.5, the user's settings are those of `fast`, and are judged on its seeds."""
    summary, found = compare(cli, rate, noise=5, max_seeds=16, margin=0.1)
    standings = {row["arm"]: row for row in summary["standings"]}
    assert standings["configured"]["runs"] == 16
    for arm, row in standings.items():
        metrics, note = found[arm].metrics, found[arm].tags["mlflow.note.content"]
        assert metrics["score/evaluation_return"] == row["mean"]
        assert metrics["score_std/evaluation_return"] == row["deviation"]
        assert metrics["verdict/chance_best"] == row["chance_best"]
        deviation = number(row["deviation"])
        assert f"{number(row['mean'])}, with a deviation of {deviation} over {row['runs']}" in note
    (ours,) = (row for row in summary["comparisons"] if row["arm"] == "configured")
    assert found["configured"].metrics["verdict/chance_better"] == ours["chance_better"]
    seeds = [run.data.tags for run in runs(Path(), "ppo-anneal-seeds")[1]]
    group = found[holder].tags["study_arm"]
    assert sorted(int(tags["seed"]) for tags in seeds if tags["study_arm"] == group) == [*range(16)]
    assert "; 0 points" in cli("sync a")


def test_a_pick_that_won_the_tiebreak_gives_that_reason(cli):
    summary, found = compare(cli, 0.1, noise=0.01)
    (pick,) = summary["recommendations"]
    assert (pick["arm"], pick["reason"]) == ("fast", "tiebreak")
    note = found["fast"].tags["mlflow.note.content"]
    assert f"**This is the pick.** {pick['why']}" in note.replace("\\", "")
    assert "decided" not in note.replace(pick["why"], "")
    assert "The pick is ` fast `" in found["slow"].tags["mlflow.note.content"]


def test_a_users_text_stays_text_and_a_failed_run_is_named():
    failed = {"study": "s", "arm": "a", "seed": 3, "state": "failed", "note": "<b>[x](y)</b>"}
    pick = {"study": "s", "arm": "a", "metric": "m", "regret_bound": None, "why": "a*b*\n# c"}
    summary = {"comparisons": [], "recommendations": [pick], "runs": [failed]}
    said = judgement_of(Arm("s", "a", PPOConfig(), (3,)), "s", summary, []).description
    assert said == (
        r"**This is the pick.** a\*b\* # c Seed 3 (failed): &lt;b&gt;\[x\](y)&lt;/b&gt;"
    )

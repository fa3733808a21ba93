"""A user's function gets all that our own PPO does."""

import json
import shutil
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from projects import ROOT, STUDY, commit, curve, outputs, runs, sh, stages_run, write_params
from ruamel.yaml import YAML

import ppo_anneal
from ppo_anneal.config.dotted import nest
from ppo_anneal.config.overrides import settings_to_reach
from ppo_anneal.config.parsing import parse
from ppo_anneal.study.search import TUNING_SEEDS, first_tuning_seed

DESCENT = """
import numpy as np

def train(run):
    \"""Noisy gradient descent, which needs long steps first and then short ones.\"""
    generator, x = np.random.default_rng(run.seed), 20.0
    for step in range(1, 61):
        x -= run.at((step - 1) / 59)["lr"] * (x + generator.normal() * run.hyperparams["noise"])
        run.log(step**2, -abs(x), x=x)
    (run.folder / "model.txt").write_text(str(x))
    return {"evaluation_return": -abs(x), "Cost": x**2}
"""
SETTINGS = {"seeds": 12, "hyperparams": {"lr": 0.9, "noise": 3}, "ablation.metric": "final_return"}
DECAY = {"schedule.lr_final": 0.01, "schedule.lr_shape": "geometric"}


def descent():
    names = {"__name__": "__main__"}
    exec(DESCENT, names)
    return names["train"]


def test_it_gets_schedules_controls_added_seeds_tasks_and_the_store(in_process, capsys):
    def compare():
        tasks = {"quiet": {"hyperparams.noise": 1}, "loud": {}}
        arms = {"constant": {}, "decay": DECAY}
        options = {"controls": True, "max_seeds": 72, "tasks": tasks, "out": "a"}
        return ppo_anneal.compare(arms=arms, settings=SETTINGS, trainer=descent(), **options)

    result = compare()
    assert set(result.verdicts.verdict) == {"better"}
    assert result.controls.verdict.tolist()[-1] == "schedule_better"
    assert result.recommendations.settings[0]["schedule.lr_final"] == 0.01
    rates = result.telemetry.query("task == 'loud'").groupby("arm")["schedule/lr"]
    assert (rates.first()["decay"], rates.last()["decay"], rates.first()["decay@last"]) == (
        0.9,
        0.01,
        0.01,
    )
    assert Path("a/models/ablation/comparison/loud/decay/ppo/seed_0/model.txt").exists()
    assert "lr, as applied" in result.html
    capsys.readouterr()
    assert compare().html == result.html
    assert all("reused" in line for line in capsys.readouterr().out.splitlines())


def test_it_is_searched_on_seeds_that_fit_32_bits_and_judge_nothing(in_process):
    def train(run):
        assert 0 <= run.seed < 2**32
        run.log(1, -((np.log10(run.at(0.5)["lr"]) + 2) ** 2) + (run.seed % 7) / 100)

    settings = SETTINGS | {"seeds": 8}
    result = ppo_anneal.search(
        ranges={"lr": [1e-4, 1]}, settings=settings, budget=16, trainer=train
    )
    chosen = result.candidates.query("chosen and side == 'constant'")["hyperparams.lr"].item()
    assert 0.004 < chosen < 0.025
    first = first_tuning_seed([0])
    assert first_tuning_seed([0, first + 5]) == first + TUNING_SEEDS


def test_uneven_rows_are_weighed_by_their_steps(in_process):
    def train(run):
        steps = {"few": [0, 900, 1000], "many": [0, *range(901), 950, 950, 1000]}
        for step in steps[run.hyperparams["rows"]][
            run.seed * (run.hyperparams["rows"] == "many") :
        ]:
            run.log(step, max(0, step - 900) / 10)

    arms = {name: {"hyperparams.rows": name} for name in ("few", "many")}
    scores = ppo_anneal.compare(
        arms=arms, settings={"seeds": 2, "ablation.metric": "return_auc"}, trainer=train
    ).scores
    assert scores.return_auc.tolist() == pytest.approx([0.5] * 4)
    assert scores.final_return.tolist() == pytest.approx([5] * 4, rel=0.005)


def test_any_returned_score_can_decide(in_process):
    arms = {"constant": {}, "decay": DECAY}
    settings = SETTINGS | {"seeds": 40, "ablation.metric": "-Cost"}
    result = ppo_anneal.compare(arms=arms, settings=settings, trainer=descent())
    assert result.verdicts.difference.item() < 0
    assert result.verdicts.verdict.tolist() == ["better"]
    with pytest.raises(ppo_anneal.InputError, match="no score named 'costs'; did you mean Cost"):
        ppo_anneal.compare(
            arms=arms, settings=settings | {"ablation.metric": "costs"}, trainer=descent()
        )


def test_what_it_reads_is_checked_before_reuse(here, monkeypatch):
    def train(run):
        import os

        return float(Path("price.txt").read_text()) * float(os.environ["RATE"])

    found = []
    for price, rate in ("11", "51", "52"):
        Path("price.txt").write_text(price)
        monkeypatch.setenv("RATE", rate)
        result = ppo_anneal.compare(arms={"a": {}}, settings={"seeds": 1}, trainer=train)
        found.append(result.scores.evaluation_return.item())
    assert found == [1, 5, 10]


@pytest.mark.parametrize(
    ("train", "message"),
    [
        (lambda run: run.hyperparams["lr"] + run.at(0)["noise"], "never read the schedule of lr"),
        (lambda run: run.at(0)["lr"] and None, "neither called run.log nor returned"),
        (lambda run: run.at(0)["lr"] and "good", "'good', not one number"),
        (lambda run: [run.log(5, 1), run.log(4, 1)], "step 4 after step 5"),
    ],
)
def test_a_mistake_in_it_is_named(train, message, in_process):
    with pytest.raises(ppo_anneal.InputError, match=message):
        ppo_anneal.compare(arms={"decay": DECAY}, settings=SETTINGS, trainer=train)


def test_a_return_that_is_not_finite_counts_as_divergence(in_process):
    def train(run):
        run.log(1, run.seed)
        return float("nan") if (run.seed, run.hyperparams["lr"]) == (1, 2) else 5.0 + run.seed

    arms = {"a": {}, "b": {"hyperparams.lr": 2}}
    result = ppo_anneal.compare(arms=arms, settings=SETTINGS | {"seeds": 3}, trainer=train)
    assert result.scores.query("arm == 'b'").evaluation_return.tolist() == [5, 0, 7]
    assert result.runs.query("state == 'failed'")[["arm", "seed"]].values.tolist() == [["b", 1]]
    assert "1 of 3 seeds diverged" in result.warnings.message.item()


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        (
            {"schedule.lrr_final": 0},
            "lrr_final schedules no number in hyperparams; did you mean lr_",
        ),
        ({"schedule.lr_final": "x"}, "schedule.lr_final must be a number"),
        ({"schedule.lr_final": 0, "schedule.lr_shape": "geometric"}, "hyperparams.lr = 0.9"),
        ({"ablation.studies.s.arms.a.ppo.gamma": 0.5}, "arms.a.ppo = "),
        (
            {"ablation.studies.s": {"arms": {"a": {}}, "tasks": {"t": {"preset": "taxi"}}}},
            "our own PPO",
        ),
        ({"trainer.function": None}, "set trainer.function too"),
    ],
)
def test_a_mistake_in_its_settings_is_named_once(settings, message):
    (problem,) = parse(nest(SETTINGS | {"trainer.function": "a:b"} | settings))[1]
    assert message in problem


def test_it_runs_in_the_dvc_stages_and_logs_to_mlflow(cli, here, database):
    cli("init")
    Path("descent.py").write_text(DESCENT)
    study = {"controls": True, "arms": {"constant": {}}}
    params = {"trainer.function": "descent:train", "schedule.lr_final": None, "seeds": 3}
    YAML().dump(nest(SETTINGS | params | {"ablation.studies.s": study}), Path("params.yaml"))
    assert "The settings are valid: descent:train" in cli("check")
    commit(here)
    output = sh(here, "dvc", "exp", "run", "-S", "schedule.lr_final=0.01")
    assert stages_run(output)[-2:] == ["controls", "report"]
    summary = json.loads(Path("data/report/summary.json").read_text())
    assert [row["arm"] for row in summary["controls"]] == ["configured"]
    episodes = pd.read_csv("data/evaluate/episodes.csv")
    assert episodes["return"][1] == -abs(float(Path("models/ppo/seed_1/model.txt").read_text()))
    client, found = runs(here)
    (run,) = (run for run in found if run.data.tags["arm"] == "configured")
    assert run.data.params["hyperparams.lr"] == "0.9"
    assert run.data.metrics["evaluate/return_mean"] == pytest.approx(episodes["return"].mean())
    assert curve(client, run, "schedule/lr")[-1] == (3600, pytest.approx(0.01))
    seed = next(
        each for each in runs(here, "ppo-anneal-seeds")[1] if each.data.tags["arm"] == "configured"
    )
    assert [step for step, _ in curve(client, seed, "train/x")][:3] == [1, 4, 9]

    cli(summary["recommendations"][0]["command"].removeprefix("ppo-anneal") + " --out b")
    assert "seed_0/model.txt" in "".join(outputs("b"))


def test_the_shipped_file_serves_it_once_a_trainer_is_added(cli, here):
    Path("descent.py").write_text(DESCENT)
    write_params(
        here, {"trainer.function": "descent:train", "hyperparams": SETTINGS["hyperparams"]}
    )
    assert "ignores env, network, pretrain, ppo, evaluate" in cli("train --no-tracking")


def test_a_new_schedulable_setting_takes_only_the_documented_step(here):
    shutil.copytree(ROOT / "src/ppo_anneal", "copy/ppo_anneal")
    settings = Path("copy/ppo_anneal/config/ppo.py")
    entry = 'SCHEDULABLE = {\n    "max_grad_norm": Schedulable(),'
    settings.write_text(settings.read_text().replace("SCHEDULABLE = {", entry))
    study = STUDY["tiny"] | {"controls": True}
    write_params(here, {"schedule.max_grad_norm_final": 1e-6}, {"tiny": study})
    script = "from ppo_anneal.cli import app; app()"
    sh(
        here,
        sys.executable,
        "-c",
        script,
        "compare",
        "--out",
        "a",
        "-S",
        "tracking.uri=file:m",
        PYTHONPATH="copy",
    )
    assert "max_grad_norm, as applied" in Path("a/data/report/index.html").read_text()
    control = "ablation/tiny/configured@first/"
    assert outputs("a/models", ["ppo"]) != outputs(f"a/models/{control}", ["ppo"]) != {}
    losses = (pd.read_csv(f"a/data/{name}train/curves.csv") for name in ("", control))
    assert len({table["train/value_loss"].iloc[-1] for table in losses}) == 2


def test_a_nested_name_works_wherever_a_flat_one_does(in_process):
    def train(run):
        assert run.hyperparams["agent.lr"] == run.hyperparams["agent"]["lr"]
        for step, progress in enumerate((0, 1), 1):
            rate = run.at(progress)["agent"]["lr"]
            assert dict(run.at(progress)["agent"]) == {"lr": rate, "steps": 5}
            run.log(step, run.at(progress)["agent.lr"] + run.seed / 100)
        return -rate + run.seed / 100

    halved = {"hyperparams.agent.lr": {"times": 0.5}, "schedule.agent.lr_final": {"times": 0.25}}
    result = ppo_anneal.compare(
        trainer=train,
        arms={"constant": {}, "decay": halved},
        settings={"seeds": 3, "hyperparams": {"agent": {"lr": 8.0, "steps": 5}}},
        controls=True,
    )
    rates = result.telemetry.query("seed == 0").groupby("arm")["schedule/agent.lr"].apply(list)
    assert (rates["constant"], rates["decay"], rates["decay@last"]) == ([8, 8], [4, 1], [1, 1])
    config = parse(nest({"trainer.function": "a:b", "hyperparams.agent.steps": 5}))[0].configured
    assert config.config.stretched(2).hyperparams == {"agent": {"steps": 10}}
    scheduled = config.config.with_settings({"schedule.agent.steps_final": 1})
    assert settings_to_reach(scheduled, config.config) == {"schedule.agent.steps_final": 1}

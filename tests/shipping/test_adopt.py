"""`adopt`: the pick becomes the user's settings, and no study changes."""

import json
import re
import shutil
from pathlib import Path

import onnxruntime
import pytest
from projects import ROOT, STUDY, TINY, commit, outputs, sh, stages_run, write_params

from ppo_anneal.cli.adopt import _pinned_study
from ppo_anneal.cli.params_editor import rewrite
from ppo_anneal.config.dotted import merge, nest
from ppo_anneal.config.params_file import preset_names, preset_path, read_params
from ppo_anneal.config.parsing import valid_project
from ppo_anneal.pipeline.inputs import write_inputs
from ppo_anneal.pipeline.run import RunOptions, checked

PARAMS = Path("params.yaml")
SCRIPT = """
def train(run):
    settings = run.hyperparams
    return {"evaluation_return": run.seed % 3 / 100 - abs(settings["lr"] - 0.3) + settings["steps"]}
"""
OWN_TRAINER = """\
# Our own trainer.
seeds: 6
trainer: {function: "my_trainer:train"}
hyperparams:
  lr: 0.1  # found by hand
  steps: 10  # short, for studies
  layers: [4, 4]  # widths
ablation:
  studies:
    rates:  # which rate?
      arms:
        low: {}  # as today
        high: {hyperparams: {lr: {times: 3}, layers: [8], warm: true}}
compute: {workers: 1}
"""


@pytest.fixture(autouse=True)
def no_mlflow(monkeypatch):
    from ppo_anneal.tracking.tracker import Tracker

    monkeypatch.setattr(Tracker, "submit", lambda *given: None)


@pytest.fixture
def own_trainer(here):
    Path("my_trainer.py").write_text(SCRIPT)
    PARAMS.write_text(OWN_TRAINER)


def comments(text):
    return re.findall(r"#.*", text)


def edit(dotted):
    rewrite(PARAMS, merge(read_params(PARAMS), nest(dotted)))


def studies_of(settings):
    """All that decides what each study trains, and how it is judged."""
    return {
        name: (study.arms, study.metric, study.tiebreak, study.alpha, study.options.max_seeds)
        for name, study in valid_project(settings).studies.items()
    }


def summary(folder):
    return json.loads(Path(folder, "data/report/summary.json").read_text())


def test_it_writes_the_pick_of_any_trainer_and_keeps_the_comments(cli, own_trainer):
    PARAMS.write_bytes(OWN_TRAINER.replace("\n", "\r\n").encode())
    before = studies_of(read_params(PARAMS))
    cli("compare --out a")
    output = cli("adopt a")
    assert "hyperparams.lr: 0.1 -> 0.3" in output
    assert "hyperparams.warm: unset -> true" in output
    assert "hyperparams.steps" not in output
    adopted = read_params(PARAMS)["hyperparams"]
    assert adopted == {"lr": 0.3, "steps": 10, "layers": [8], "warm": True}
    assert comments(PARAMS.read_text()) == comments(OWN_TRAINER)
    assert re.search(r"layers: \[8\] +# widths\r\n", PARAMS.read_bytes().decode())
    assert "already holds high" in cli("adopt a")

    edit({"seeds": 2, "hyperparams.steps": 99, "hyperparams.new": 1, "ablation.alpha": 0.2})
    assert studies_of(read_params(PARAMS)) == before
    assert valid_project(read_params(PARAMS)).host is None
    cli("adopt a --arm low")
    assert read_params(PARAMS)["hyperparams"] == {"lr": 0.1, "steps": 10, "layers": [4, 4]}
    assert studies_of(read_params(PARAMS)) == before


@pytest.mark.parametrize("name", [None, *preset_names()])
def test_no_edit_at_the_top_reaches_a_pinned_study(name):
    settings = read_params(preset_path(name) if name else ROOT / PARAMS)
    pinned = {each: _pinned_study(settings, each) for each in studies_of(settings)}
    edits = {"seeds": [7], "ppo.total_steps": 10**6, "env.kwargs.new": 1, "ablation.alpha": 0.3}
    edited = merge(settings, nest(edits | {"ablation.studies": pinned}))
    assert studies_of(edited) == studies_of(settings)


def test_a_search_joins_params_yaml_and_gives_the_same_again(cli, own_trainer):
    cli("search lr=0.01:1 --budget 6 -S hyperparams.steps=3 --out first")
    cli("adopt first --arm best_constant")
    assert read_params(PARAMS)["hyperparams"]["steps"] == 3
    edit({"hyperparams.steps": 50})
    shutil.rmtree(".ppo-anneal")  # as for a colleague
    cli("compare --out again")
    assert outputs("again", ["data/ablation/search"]) == outputs("first", ["data/ablation/search"])

    cli("search lr=0.2:0.4 --budget 4 --out second")
    cli("adopt second")
    assert list(read_params(PARAMS)["ablation"]["studies"]) == ["search_2", "search", "rates"]


def test_dvc_sees_no_change_in_a_study_after_adopting_or_any_later_edit(cli, own_trainer):
    def noted():
        with checked(read_params(PARAMS), RunOptions(), print) as opened:
            write_inputs(opened)
        return outputs(".", ["data/inputs/studies"])

    edit({"ablation.studies.rates.max_seeds": 8})
    cli("compare --out a")
    shutil.copytree("a/data", "data")  # as the pipeline leaves it
    before = noted()
    edit({"seeds": 2})
    assert "seeds changed after the study rates ran" in cli("adopt", code=2)
    edit({"seeds": 6})
    cli("adopt")
    edit({"seeds": 2, "hyperparams.steps": 50})
    assert noted() == before != {}


def test_with_no_params_yaml_it_writes_one(cli, here):
    tiny = " ".join(f"-S {key}={value}" for key, value in TINY.items())
    cli(f"search policy_lr --budget 4 --env Pendulum-v1 {tiny} --out a")
    cli("adopt a --arm best_constant")
    project = valid_project(read_params(PARAMS))
    assert project.configured.config.title == "Pendulum-v1"
    assert studies_of(read_params(PARAMS)) == studies_of(read_params(Path("a/settings.json")))


def test_if_your_settings_are_the_pick_their_study_keeps_them_as_an_arm(cli, own_trainer):
    edit({"ablation.studies.rates.base": {"hyperparams": {"lr": 0.01}}, "hyperparams.lr": 0.3})
    cli("compare --out a")
    assert summary("a")["recommendations"][0]["arm"] == "configured"
    assert "as the arm adopted" in cli("adopt a")
    assert "already holds" in cli("adopt a")
    edit({"hyperparams.steps": 50})
    cli("compare --out b")
    (before,), (after,) = (summary(each)["recommendations"] for each in "ab")
    assert (after["arm"], after["regret_bound"]) == ("adopted", before["regret_bound"])


def test_a_control_can_be_adopted_and_an_arm_of_logs_cannot(cli, own_trainer):
    for seed in range(3):
        Path(f"logs/old_{seed}").mkdir(parents=True)
        rows = "".join(f"{step},{seed + step}\n" for step in range(1, 5))
        Path(f"logs/old_{seed}/progress.csv").write_text(f"step,rollout/ep_rew_mean\n{rows}")
    edit({"ablation.studies.rates.controls": True, "schedule.lr_final": 0.5})
    edit({"ablation.studies.past.arms": {"now": {}, "old": {"logs": "logs/old_*"}}})
    Path("my_trainer.py").write_text(
        SCRIPT.replace("    return", "    run.log(4, run.at(1)['lr'])\n    return")
    )
    cli("compare --out a")
    assert "old is only logs" in cli("adopt a --study past --arm old", code=2)
    (control,) = (row["constant_arm"] for row in summary("a")["controls"])
    assert "schedule.lr_final: 0.5 -> null" in cli(f"adopt a --arm {control}")
    assert "adopted" in read_params(PARAMS)["ablation"]["studies"]["rates"]["arms"]


def test_with_tasks_it_takes_the_pick_of_one(cli, own_trainer):
    edit({"ablation.studies.rates.tasks": {"near": {}, "far": {"hyperparams": {"lr": 0.35}}}})
    cli("compare --out a")
    assert "name one with --task" in cli("adopt a", code=2)
    assert "Adopted low" in cli("adopt a --task far")
    assert read_params(PARAMS)["hyperparams"]["lr"] == 0.35


def test_what_cannot_be_adopted_is_named_and_changes_nothing(cli, own_trainer):
    cli("compare --out runs/a")
    assert "name one of runs/a" in cli("adopt", code=2)
    assert "did you mean" in cli("adopt runs/a --study rate", code=2).lower()
    assert "has no arm 'hihg'" in cli("adopt runs/a --arm hihg", code=2)
    assert PARAMS.read_text() == OWN_TRAINER

    shutil.copytree("runs/a/data", "data")  # as the pipeline leaves it
    edit({"hyperparams.steps": 50})
    assert "hyperparams.steps changed after the study rates ran" in cli("adopt", code=2)

    shared = OWN_TRAINER.replace("hyperparams:\n", "hyperparams: &all\n")
    PARAMS.write_text(shared := shared.replace("low: {}", "low: {hyperparams: *all}"))
    assert "an alias" in cli("adopt", code=2)
    assert PARAMS.read_text() == shared


def test_auto_stays_where_it_gives_the_picks_value(cli, here):
    """It is the shipped file, with its comments."""
    shutil.copy(ROOT / PARAMS, PARAMS)
    settings = merge(read_params(PARAMS), nest(TINY))
    arms = {"a": {}, "b": {"schedule": {"value_clip_final": {"times": 0.02}}}}
    arms["b"]["ppo"] = {"entropy_coef": 0.03}
    settings["ablation"]["studies"] = {"tiny": {"arms": arms}}
    rewrite(PARAMS, settings)
    before = PARAMS.read_text()
    cli("compare --out a")
    changes = re.findall(r"^  (.*)", cli("adopt a --arm b"), re.MULTILINE)
    assert changes == ['ppo.entropy_coef: "auto" -> 0.03', "schedule.value_clip_final: null -> 0.2"]
    assert comments(PARAMS.read_text()) == comments(before)


def balance(observation):
    return int(observation[2] + observation[3] > 0)


def test_if_the_rule_is_the_pick_there_is_nothing_to_adopt(cli, here):
    settings = {"seeds": 4, "evaluate.reference": f"{__name__}:balance"}
    write_params(here, settings, STUDY)
    before = PARAMS.read_text()
    cli("compare --out a")
    assert "nothing to adopt" in cli("adopt a")
    assert PARAMS.read_text() == before


def test_from_a_search_to_an_export_in_a_project_of_its_own(cli, here, database, processes):
    def stored():
        return set(project.glob(".ppo-anneal/store/??/*"))

    project, folders = here, ["data/ablation/search", "models/ablation/search"]
    cli("init")
    write_params(project)
    commit(project)
    cli("search policy_lr --budget 4 --out runs/search")
    searched = stored()
    cli("adopt runs/search --arm best_schedule")
    assert "ablate@search" in stages_run(sh(project, "dvc", "repro"))
    assert stored() == searched != set()  # nothing was trained, not even the configured run
    study = outputs(project, folders)
    assert study == outputs(project / "runs/search", folders)
    pick = study["models/ablation/search/best_schedule/ppo/seed_0.pt"]
    assert (project / "models/ppo/seed_0.pt").read_bytes() == pick

    longer = merge(read_params(project / PARAMS), {"seeds": 3, "ppo": {"total_steps": 384}})
    rewrite(project / PARAMS, longer)
    ran = stages_run(sh(project, "dvc", "repro"))
    assert "train" in ran
    assert "ablate@search" not in ran
    assert outputs(project, folders) == study
    assert not list(project.glob("models/controls/*/ppo"))

    cli("evaluate models/ppo --episodes 2 --out runs/scores")
    cli("export models/ppo")
    scores = json.loads((project / "runs/scores/data/evaluate/metrics.json").read_text())
    session = onnxruntime.InferenceSession(project / "policy.onnx")
    recorded = {k: json.loads(v) for k, v in session.get_modelmeta().custom_metadata_map.items()}
    assert recorded["settings"]["ppo"]["total_steps"] == 384
    assert recorded["score"] == scores["seeds"][str(scores["best_seed"])]["return"]


def test_your_settings_keep_the_few_seeds_that_a_budget_gave_them(cli, own_trainer):
    PARAMS.write_text(OWN_TRAINER.replace("seeds: 6\n", ""))
    edit({"ablation.studies.rates.max_runs": 9})
    before = studies_of(read_params(PARAMS))
    cli("compare --out a")
    output = cli("adopt a")
    assert "seeds: unset -> 3" in output
    assert valid_project(read_params(PARAMS)).configured.seeds == (0, 1, 2)
    assert studies_of(read_params(PARAMS)) == before
    assert "run `ppo-anneal train`" in output
    assert "already holds" in cli("adopt a")
    Path("dvc.yaml").write_text("stages: {}")
    assert "run `dvc repro evaluate`" in cli("adopt a --arm low")

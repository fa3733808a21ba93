"""The search as a user runs it: ranges, real runs, failures and lengths."""

import json
import math
import os
import re
import sys
from pathlib import Path

import pandas as pd
import pytest
from projects import TINY, outputs, runs, write_params

import ppo_anneal
from ppo_anneal.cli.search import search_ranges
from ppo_anneal.config.parsing import parse
from ppo_anneal.errors import InputError, RunError
from ppo_anneal.runner.store import Store

ENV, STEPS = "toy_envs:Spaces-v0", TINY["ppo.total_steps"]
RANGES = {"policy_lr": [1e-5, 0.03]}


def parsed(ranges, **settings):
    study = {"search": {"ranges": ranges}}
    project, problems = parse(settings | {"ablation": {"studies": {"s": study}}})
    return {each.name: each for each in project.studies["s"].tunables(None)}, problems


def test_the_setting_decides_what_a_range_holds():
    tunables, problems = parsed(
        {
            "ppo.epochs": [2, 20],
            "value_clip": [1, 100],
            "target_kl": [0.01, 1],
            "network": {"lstm": [8, 64], "activation": {"choices": ["ReLU", "relu", "tanh"]}},
            "gamma": {"range": [0.9, 0.999], "schedule": False},
        }
    )
    assert not problems
    assert [name for name in tunables if tunables[name].whole] == ["epochs", "network.lstm"]
    assert [name for name in tunables if tunables[name].scheduled] == ["value_clip"]
    assert tunables["network.activation"].choices == ("relu", "tanh")


@pytest.mark.parametrize(
    ("ranges", "message"),
    [
        ({"epochs": [1.5, 4]}, "ppo.epochs cannot be 1.5: must be a whole number"),
        ({"gamma": [0.9, 1.1]}, "ppo.gamma cannot be 1.1"),
        ({"policy_lr": [0, 1]}, "nothing is learned at 0"),
        ({"policy_lr": [1, 1]}, "low below high"),
        ({"policy_lr": [1, 2, 3]}, r"must be \[low, high\]"),
        ({"policy_lr": [1, math.inf]}, "is no number"),
        ({"epoch": [1, 2]}, "did you mean epochs"),
        ({"env.id": {"choices": ["a", "b"]}}, "cannot tune that"),
        ({"normalize_values": [0, 1]}, "is no number, so give"),
        ({"network.hidden": {"choices": [[8], [0]]}}, r"network.hidden cannot be \[0\]"),
        ({"network.hidden": {"choices": []}}, "must be a list of values"),
        ({"network.lstm": None}, "no usual range"),
        ({"policy_lr_target_kl": None}, "needs a range for policy_lr"),
    ],
)
def test_a_bad_range_is_named(ranges, message):
    (problem,) = parsed(ranges)[1]
    assert re.search(message, problem)


def own_trainers(name, **hyperparams):
    return parsed({name: None}, trainer={"function": "a:b"}, hyperparams=hyperparams)


@pytest.mark.parametrize(
    ("name", "hyperparams", "ends"),
    [
        ("gamma", {"gamma": 0.98}, (0.9, 0.999)),
        ("gamma", {"gamma": 1}, (0.9, 1)),
        ("ppo.GAE_LAMBDA", {"ppo": {"GAE_LAMBDA": 0.7}}, (0.7, 1)),
        ("clip_coef", {"clip_coef": 0.2}, (0.05, 0.4)),
        ("ent_coef", {"ent_coef": 0}, (1e-4, 0.1)),
        ("agent.lr", {"agent": {"lr": 0.1}}, (1e-3, 10)),
        ("weight_decay", {"weight_decay": 1e-4}, (1e-6, 1e-2)),
    ],
)
def test_another_trainers_setting_gets_a_range_that_suits_it(name, hyperparams, ends):
    tunables, problems = own_trainers(name, **hyperparams)
    assert not problems
    assert (tunables[name].low, tunables[name].high) == pytest.approx(ends)


def test_it_asks_for_the_range_of_what_may_be_a_share():
    (problem,) = own_trainers("momentum", momentum=0.9)[1]
    assert "it has no usual range, so give one: momentum=low:high" in problem


def test_a_function_that_reads_no_schedule_is_searched_for_constants(in_process):
    trained = Path("trained").absolute()

    def train(run):
        with trained.open("a") as file:
            file.write(".")
        return -abs(math.log10(run.hyperparams["agent"]["lr"]) + 1) + run.seed % 3 / 100

    settings = {"seeds": 2, "hyperparams.agent.lr": 1.0}
    result = ppo_anneal.search(None, {"agent.lr": [0.01, 1]}, settings, 12, trainer=train)
    assert len(trained.read_text()) == 12 + 1 + 2 * 2  # one run finds that out
    assert set(result.scores.arm) == {"constant", "best_constant"}
    assert result.recommendations.arm[0] == "best_constant", result.answer
    assert 0.05 < result.candidates.query("chosen")["hyperparams.agent.lr"].item() < 0.2


@pytest.mark.parametrize("end", ["", "{lr_final}"])
def test_a_command_gets_only_the_schedules_that_it_can_take(end, cli):
    Path("script.py").write_text(
        "import sys\n"
        "folder, seed, lr = sys.argv[1:4]\n"
        "with open(folder + '/progress.csv', 'w') as file:\n"
        "    print('step,return\\n1,0\\n2,', float(lr) + int(seed) % 2, file=file, sep='')\n"
    )
    command = f"{sys.executable} -S script.py {{folder}} {{seed}} {{lr}} {{size}} {end}"
    params = {"seeds": 2, "trainer": {"command": command}, "hyperparams": {"lr": 0.01, "size": 0.5}}
    Path("params.yaml").write_text(json.dumps(params))
    cli("search lr=0.01:1 size=0:1 --budget 4 --out a")
    tried = pd.read_csv("a/data/ablation/search/_candidates.csv")
    assert tried.failure.isna().all()
    assert tried.seeds.sum() == (8 if end else 4)
    assert ("schedule.lr_final" in tried) == bool(end)
    assert "schedule.size_final" not in tried


def test_the_command_line_gives_ranges_and_choices():
    words = "epochs=2:20 minibatch_size=64,256 hidden=[8,8],[16] NUM_ENVS ppo.value_clip=null,1"
    assert search_ranges([*words.split(), "policy_lr=[1e-4,1e-2]"], {}) == {
        "epochs": [2, 20],
        "minibatch_size": {"choices": [64, 256]},
        "network.hidden": {"choices": [[8, 8], [16]]},
        "env.num_envs": None,
        "value_clip": {"choices": [None, 1]},
        "policy_lr": [1e-4, 1e-2],
    }
    for word in ("epochs=3", "epochs=", "epochs=1:2:3", "epochs=(", "seeds"):
        with pytest.raises(InputError):
            search_ranges([word], {})


def test_it_answers_with_settings_judged_on_seeds_that_chose_nothing(work, capsys):
    settings = TINY | {"seeds": 8, "ppo.policy_lr": 1e-5, "pretrain.episodes": 0}
    settings["ablation.metric"] = "return_auc"
    result = ppo_anneal.search(ENV, RANGES, settings, budget=12, out="a")
    assert work()["train"] == (2 * 12 + len(result.scores)) * STEPS
    assert result.verdicts.set_index("arm").verdict["best_constant"] == "better"
    assert set(result.scores.seed) == set(range(8))
    assert result.candidates.groupby("side").seeds.sum().to_dict() == {
        "constant": 12,
        "schedule": 12,
    }
    (pick,) = result.recommendations.itertuples()
    chosen = result.candidates.query("chosen == 1").set_index("side")["ppo.policy_lr"]
    assert pick.settings["ppo.policy_lr"] == chosen[pick.arm.removeprefix("best_")]
    assert "at the upper edge of the range" in result.html
    assert "runs, best_constant is estimated at" in capsys.readouterr().out


def test_with_no_setting_it_tunes_the_usual_ones(cli, here):
    write_params(here, {"env.id": ENV})
    cli("search --budget 4 --metric final_return --out a")
    tried = pd.read_csv("a/data/ablation/search/_candidates.csv")
    assert {"ppo.epochs", "ppo.gamma", "network.activation"} < set(tried)
    assert "schedule.policy_lr_final" in tried
    assert "schedule.gamma_final" not in tried
    summary = json.loads(Path("a/data/report/summary.json").read_text())
    assert summary["recommendations"][0]["metric"] == "final_return"


def test_workers_and_interruptions_change_nothing_and_candidates_are_no_runs(
    cli, here, monkeypatch
):
    write_params(here, {"env.id": ENV})
    command = "search policy_lr=1e-4:0.1 entropy_coef hidden=[4],[8,8] num_envs=1:3 --budget 8"
    assert "ppo-anneal train" in cli(f"{command} --out whole")
    assert len(runs(here)[1]) == 3
    monkeypatch.setenv("PPO_ANNEAL_STORE", "another")
    put, calls = Store.put, iter(range(999))

    def interrupted(*arguments):
        put(*arguments)
        if next(calls) == 20:
            raise KeyboardInterrupt

    monkeypatch.setattr(Store, "put", interrupted)
    cli(f"{command} --out broken", code=130)
    cli(f"{command} --out broken")
    assert outputs("broken") == outputs("whole")


def test_a_search_that_cannot_answer_says_so_before_it_spends_its_budget(cli, here):
    write_params(here, {"env.id": ENV}, {"s": {"search": {"ranges": {"value_coef": [0.1, 1]}}}})
    output = cli("check")
    assert "warning: 2 seeds are too few for a verdict" in output
    assert "warning: value_coef does next to nothing" in output


def test_an_invalid_combination_is_never_trained(work):
    settings = TINY | {"pretrain.episodes": 0}
    ranges = {
        "network.shared": {"choices": [True, False]},
        "network.value_hidden": {"choices": [None, [4]]},
    }
    result = ppo_anneal.search(ENV, ranges, settings, budget=32)
    tried = result.candidates
    assert len(tried) == 3
    assert not (tried["network.shared"] & tried["network.value_hidden"].notna()).any()
    assert tried.failure.isna().all()

    work()
    ranges["network.shared"], ranges["network.value_hidden"] = (
        {"choices": [True]},
        {"choices": [[4]]},
    )
    with pytest.raises(InputError, match=r"no settings that can be trained: network\.value_hidden"):
        ppo_anneal.search(ENV, ranges, settings)
    assert not work()


def test_a_candidate_that_breaks_the_simulator_loses_and_is_named(in_process):
    result = ppo_anneal.search(
        "toy_envs:Brittle-v0", {"network.log_std_init": [-3, 3]}, TINY, budget=12
    )
    tried = result.candidates.set_index("network.log_std_init")
    broken = tried[tried.failure.notna()]
    assert broken.failure.str.contains("its reward is nan").all()
    assert broken.index.min() > tried.query("chosen").index.item()
    assert f"network.log_std_init = {broken.index[0]:g}" in result.html


def test_a_candidate_that_kills_its_worker_or_raises_loses(here):
    def train(run):
        size = run.hyperparams["size"]
        if size == 4:
            os._exit(9)
        if size == 3:
            raise MemoryError("too large")
        return size

    settings = {"seeds": 2, "hyperparams.size": 1, "compute.workers": 1}
    result = ppo_anneal.search(ranges={"size": [1, 4]}, settings=settings, budget=6, trainer=train)
    tried = result.candidates.set_index("hyperparams.size")
    assert tried.query("chosen").index.item() == 2
    assert "a worker process died" in tried.failure[4]
    assert "MemoryError: too large" in tried.failure[3]


def test_a_winner_that_fails_on_a_judging_seed_counts_as_diverged(in_process):
    def train(run):
        if run.hyperparams["size"] > 1 and run.seed == 1:
            raise ValueError("it broke")
        run.log(10, 0)
        run.log(20, run.hyperparams["size"])
        return run.hyperparams["size"] + run.seed % 3 / 10

    settings = {"seeds": 3, "hyperparams.size": 1}
    result = ppo_anneal.search(ranges={"size": [2, 3]}, settings=settings, budget=4, trainer=train)
    assert result.scores.query("arm == 'best_constant'").diverged.tolist() == [0, 1, 0]
    assert "it broke" in result.html


def test_a_fault_of_the_users_own_settings_ends_it_before_any_candidate(in_process, capsys):
    def train(run):
        raise ValueError("a bug")

    with pytest.raises(RunError, match=r"constant, seed \d: train raised ValueError: a bug"):
        ppo_anneal.search(ranges={"n": [2, 9]}, settings={"hyperparams.n": 1}, trainer=train)
    assert "search:" not in capsys.readouterr().out


@pytest.mark.parametrize("own", [1, 5])
def test_if_every_candidate_diverges_it_says_so_once_and_picks_none(own, in_process):
    def train(run):
        return math.nan if run.hyperparams["n"] > 1 else 1.0

    settings = {"seeds": 3, "hyperparams.n": own}
    result = ppo_anneal.search(ranges={"n": [2, 9]}, settings=settings, budget=8, trainer=train)
    assert not result.candidates.chosen.any()
    assert set(result.scores.arm) == {"constant"}
    assert result.answer.count("Every candidate") == 1
    assert "widen" not in result.html
    assert "identical" not in result.answer


def test_the_adaptive_rate_can_be_searched_and_each_task_is_searched_apart(cli, here):
    search = {"ranges": RANGES | {"policy_lr_target_kl": [1e-3, 0.1]}, "budget": 4}
    tasks = {"spaces": {}, "recall": {"env": {"id": "toy_envs:Recall-v0"}}}
    write_params(here, {"env.id": ENV}, {"s": {"search": search, "tasks": tasks}})
    assert not re.search("^s: .*mean return", cli("compare --out a"), re.MULTILINE)
    summary = json.loads(Path("a/data/report/summary.json").read_text())
    assert [row["task"] for row in summary["controls"]] == ["spaces", "recall", None]
    made = json.loads(Path("a/data/ablation/s/recall/best_schedule/train/run.json").read_text())
    assert made["settings"]["env"]["id"] == "toy_envs:Recall-v0"
    assert 1e-3 <= made["settings"]["schedule"]["policy_lr_target_kl"] <= 0.1


def test_a_study_over_tasks_starts_each_from_its_preset(in_process):
    arms = {"constant": {}, "decay": {"schedule.policy_lr_final": {"times": 0.1}}}
    tasks = {"swing": {"preset": "pendulum", "env.kwargs.max_episode_steps": 9}, "pole": {}}
    result = ppo_anneal.compare("CartPole-v1", arms, TINY, tasks=tasks, controls=True)
    ends = result.telemetry.query("arm == 'decay'").groupby("task")["schedule/policy_lr"].last()
    assert ends.to_dict() == pytest.approx({"swing": 1e-4, "pole": 3e-5})
    assert result.verdicts.task.fillna("all").tolist() == ["swing", "pole", "all"]
    assert result.controls.task.fillna("all").tolist() == ["swing", "pole", "all"]
    assert set(result.scores.task) == {"swing", "pole"}
    assert "performance profile" in result.html


def test_settings_to_paste_undo_the_users_own_schedule(in_process):
    settings = TINY | {"seeds": 8, "ppo.policy_lr": 1e-5, "schedule.policy_lr_final": 0}
    (advice,) = ppo_anneal.search(
        ENV, {"policy_lr": [0.01, 0.03]}, settings, 4
    ).recommendations.settings
    assert advice.get("schedule.policy_lr_final", 0) != 0


def test_a_score_need_only_suit_the_arms(in_process):
    arms = {name: {"ppo.evaluate_every": steps} for name, steps in (("often", 64), ("once", 999))}
    result = ppo_anneal.compare(ENV, arms, TINY | {"ablation.metric": "evaluation_auc"})
    assert result.scores.evaluation_auc.notna().all()

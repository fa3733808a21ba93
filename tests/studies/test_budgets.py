"""A study spends a budget, counts the runs that exist, and always has an answer."""

import json
import signal
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
from ruamel.yaml import YAML
from simulation import NOISES, carry_out, made_up, named_arms, simulate, study_of, trainer_of

from ppo_anneal import InputError, RunError
from ppo_anneal.runner.reuse import Reuse
from ppo_anneal.runner.store import Store

TRAINER = """
import os, signal
from pathlib import Path
import numpy as np

def train(run):
    calls = Path("calls.txt")
    with calls.open("a") as file:
        file.write(f"{run.hyperparams['level']}:{run.seed} ")
    if str(len(calls.read_text().split())) == os.environ.get("INTERRUPTED_CALL"):
        os.kill(os.getpid(), signal.SIGINT)
        import time; time.sleep(1)
    luck = np.random.default_rng([run.seed, run.hyperparams["level"]]).normal(0, 5, 10)
    for step in range(10):
        run.log(100 * (step + 1), run.hyperparams["level"] * min(step / 5, 1) + luck[step])
    return run.hyperparams["level"] + luck[0]
"""


def levels(**arms):
    return {name: {"hyperparams": {"level": level}} for name, level in arms.items()}


def project(arms, level=100, **more):
    Path("toy.py").write_text(TRAINER)
    params = {
        "trainer": {"function": "toy:train", "files": ["!calls.txt", "!$INTERRUPTED_CALL"]},
        "hyperparams": {"level": level},
        "compute": {"workers": 1},
        "ablation": {"studies": {"s": {"arms": arms}}},
    }
    YAML().dump(params | more, Path("params.yaml"))


def calls():
    return Path("calls.txt").read_text().split()


def summary(folder):
    return json.loads(Path(folder, "data/report/summary.json").read_text())


def finished(folder):
    return Counter(row["arm"] for row in summary(folder)["runs"] if row["state"] == "finished")


def write_logs(name, level, runs, points=10):
    for run in range(runs):
        luck = np.random.default_rng([run, level, 1]).normal(0, 5, points)
        rows = [
            f"{100 * (i + 1)},{level * min(i / 5, max(1, i / 10)) + luck[i]}\n"
            for i in range(points)
        ]
        Path(f"logs/{name}_{run}").mkdir(parents=True)
        header = "time/total_timesteps,rollout/ep_rew_mean\n"
        Path(f"logs/{name}_{run}/progress.csv").write_text("".join([header, *rows]))


def test_runs_go_to_every_arm_first_and_then_to_those_that_can_change_the_pick():
    generator = np.random.default_rng(0)
    means = {"far": 100, "good": 400, "close": 395, "farther": 50}
    scores = {arm: generator.normal(mean, 30, 80) for arm, mean in means.items()}
    result, runs = carry_out(named_arms(means, max_runs=30), trainer_of(scores, untrained=0))
    counts = {row.arm: len(row.runs) for row in result.standings}
    assert runs == 30
    assert counts["far"] == counts["farther"] == 3
    assert counts["good"] == counts["close"] == 12


def close_arms(seed):
    generator = np.random.default_rng(seed)
    return {arm: generator.normal(400, 60, 80) for arm in "abc"}


def test_a_budget_is_spent_although_the_first_seeds_are_given():
    """`adopt` writes `seeds` into the file, which must not keep a later study to three runs."""
    trainer = trainer_of(close_arms(0), untrained=0)
    assert carry_out(named_arms("abc", seeds=3, max_runs=30), trainer)[1] == 30
    assert carry_out(named_arms("abc", seeds=3, max_runs=30, max_seeds=None), trainer)[1] == 9


@pytest.mark.parametrize("seed", range(4))
def test_a_second_name_for_an_arm_changes_no_share_of_the_budget(seed):
    """The user's settings are often such a twin, until `adopt` pins the study."""
    arms = {name: {"hyperparams": {"arm": name}} for name in "abc"}

    def shares(arms):
        study = study_of(arms, {"arm": ""}, max_runs=60)
        result, _ = carry_out(study, trainer_of(close_arms(seed), untrained=0))
        return {row.arm: len(row.runs) for row in result.standings}

    assert shares(arms | {"twin": arms["a"]}) == shares(arms)


def test_that_loses_less_than_equal_shares_do():
    means = {"a": -0.4, "b": 0, "c": -0.3, "d": -3, "e": -3, "f": -3}
    truth = made_up({"steady": -3} | means, NOISES["gaussian"])
    shared_out = simulate(truth, 80, max_runs=42, margin=0.01)
    assert shared_out["regret"] < simulate(truth, 80, seeds=6, margin=0.01)["regret"]


@pytest.mark.parametrize("max_runs", [5, 7, 16])
@pytest.mark.parametrize("seeds", [None, 10])
def test_max_runs_is_a_total_with_the_controls(max_runs, seeds):
    arms = {"constant": {}, "decay": {"schedule": {"x_final": 0.5}}}
    study = study_of(arms, {"x": 1.0}, seeds, controls=True, max_runs=max_runs)

    def train(run):
        return (
            run.at(0)["x"] / 99
            + np.random.default_rng([run.seed, int(99 * run.at(0.3)["x"])]).normal()
        )

    result, _ = carry_out(study, train)
    counts = [len(row.runs) for row in result.standings]
    assert (len(counts), sum(counts)) == (4, max_runs)


def test_compare_takes_a_budget_which_check_explains_and_a_larger_one_adds_to(cli):
    project(levels(a=100, b=102, c=20), seeds=10)
    assert "max_runs = 4 is too few" in cli("compare --max-runs 4", code=2)
    assert not Path("calls.txt").exists()
    cli("compare --max-runs 14 --out o")
    assert len(calls()) == 14
    assert calls()[:6] == ["100:0", "102:0", "20:0", "100:1", "102:1", "20:1"]
    cli("compare --max-runs 20 --out o")
    assert len(calls()) == len(set(calls())) == 20
    project(levels(a=100, b=102, c=20))
    said = cli("check -S +ablation.studies.s.max_runs=14")
    assert "First each of its 3 arms gets 3 runs. The other 5 go to the leader" in said


def test_ctrl_c_leaves_a_report_on_level_arms_and_report_gives_it_again(cli, monkeypatch):
    project(levels(a=100, b=150, c=20), seeds=8)
    monkeypatch.setenv("INTERRUPTED_CALL", "19")
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        said = cli("compare --out o", code=130)
    finally:
        signal.signal(signal.SIGINT, before)
    assert "Ship b" in said
    assert "The study has not ended." in said
    assert finished("o") == {"a": 6, "b": 6, "c": 6, "configured": 6}
    assert len(list(Path("o/models/ablation/s/b/ppo").iterdir())) >= 6

    Path("o/data/report/summary.json").unlink()
    assert "Ship b" in cli("report")
    assert finished("o") == {"a": 6, "b": 6, "c": 6, "configured": 6}
    Path("toy.py").write_text(f"{TRAINER}EDITED = True")
    assert "Ship b" in cli("report")
    Path("toy.py").write_text(TRAINER)
    assert len(calls()) == 19
    assert "has not ended" not in cli("compare --out o") + cli("report o")
    assert (len(calls()), finished("o")["b"]) == (25, 8)


def test_report_says_so_if_no_run_has_finished(cli):
    project(levels(a=100, b=150), seeds=2)
    assert "no run has finished yet" in cli("report", code=2)
    assert "no study was started in nowhere" in cli("report nowhere", code=2)


def test_runs_that_exist_cost_nothing_and_may_get_more(cli):
    write_logs("old", 100, 5)
    write_logs("mine", 150, 2)
    arms = {"old": {"logs": "logs/old_*"}, "mine": {"logs": "logs/mine_*"} | levels(x=150)["x"]}
    project(arms, level=20, seeds=3)
    cli("compare --out o")
    assert sorted(calls()) == ["150:2", "20:0", "20:1", "20:2"]
    assert finished("o") == {"old": 5, "mine": 3, "configured": 3}
    (pick,) = summary("o")["recommendations"]
    assert (pick["arm"], pick["metric"]) == ("mine", "final_return")


@pytest.mark.parametrize(("level", "code"), [(24, 3), (137, 0), (200, 0)])
def test_last_weeks_logs_are_the_baseline_in_ci(level, code, cli):
    write_logs("old", 137, 5)
    project({"old": {"logs": "logs/old_*"}}, level, seeds=5)
    assert ("failed: the chance is" in cli("compare --fail-if-worse", code=code)) == bool(code)
    assert len(calls()) == 5


def test_a_folder_of_our_own_outputs_can_be_the_baseline(cli, monkeypatch):
    project(levels(a=137), 137, seeds=5)
    cli("train --out last_week")
    monkeypatch.setenv("HOME", str(Path.cwd()))
    project({"old": {"logs": "~/last_week"}}, 24, seeds=5)
    assert "lower in all 5 seeds" in cli("compare --fail-if-worse", code=3)


def test_a_check_that_could_never_fail_is_refused_before_training(cli):
    project(levels(a=137), 24, seeds=1)
    assert "could never fail" in cli("compare --fail-if-worse", code=2)
    project({"old": {"logs": "logs/typo_*"}}, seeds=5)
    assert "matches no folder" in cli("compare", code=2)
    assert not Path("calls.txt").exists()


def test_judge_fails_if_an_arm_is_very_likely_worse(cli):
    Path("s.csv").write_text("old,new\n137,24\n150,20\n121,31\n140,18\n135,27\n")
    assert "failed: the chance is over 99%" in cli("judge s.csv --fail-if-worse", code=3)
    cli("judge s.csv --fail-if-worse --baseline new")
    Path("s.csv").write_text("old,new\n137,24\n")
    assert "could never fail" in cli("judge s.csv --fail-if-worse", code=2)


def test_thousands_of_arms_are_refused_at_once():
    with pytest.raises(InputError, match="a study may have 200 arms"):
        named_arms([f"arm{number}" for number in range(5000)])


def test_check_counts_equal_arms_once_and_names_the_limit_of_each_study(cli):
    project(levels(a=100, b=102, c=20))
    short = "-S ablation.studies.s.max_runs=11"
    said = cli(f"check {short}")
    assert "each of its 3 arms gets 3 runs" in said
    assert "In all: 3 arms, 9 runs" in said
    assert "adds up to 2 more runs" in said
    other = "{max_seeds:15,arms:{d:{hyperparams:{level:1}},e:{hyperparams:{level:2}}}}"
    said = cli(f"check {short} -S ablation.studies.t={other}")
    assert "`max_seeds` in the study t allows 10 and `max_runs` in the study s allows 2." in said


def test_a_script_that_is_edited_during_a_job_is_named_with_what_to_do(cli, processes, monkeypatch):
    """The first worker has imported the script before the edit, and the second does after it."""
    project(levels(a=100, b=150), seeds=1, compute={"workers": 2})
    with monkeypatch.context() as patch:
        edited = f"{TRAINER}EDITED = True"
        patch.setattr(Reuse, "note_wanted", lambda *_: Path("toy.py").write_text(edited))
        said = cli("compare --out o", code=1)
    assert "toy.py was edited while this job ran. Run the same command again." in said
    assert "run `ppo-anneal keep` first" in said
    cli("keep")
    cli("compare --out o")
    assert finished("o")["b"] == 1


def test_logs_of_longer_runs_meet_todays_at_the_steps_that_both_have(cli):
    write_logs("old", 100, 5, points=40)
    project({"old": {"logs": "logs/old_*"}}, level=130, seeds=4)
    said = cli("compare --out o --fail-if-worse")
    assert summary("o")["recommendations"][0]["arm"] == "configured"
    assert "compared over only their first 1,000 steps" in said


def test_logs_with_your_own_settings_are_not_trained_again(cli):
    write_logs("old", 100, 5)
    project({"old": {"logs": "logs/old_*", "hyperparams": {}}} | levels(new=200), seeds=3)
    assert "Ship new" in cli("compare --out o")
    assert calls() == ["200:0", "200:1", "200:2"]


def test_a_folder_without_logs_is_no_failed_run_but_casts_doubt(cli):
    write_logs("old", 100, 5)
    write_logs("new", 120, 5)
    Path("logs/new_plots").mkdir()
    Path("logs/new_7").mkdir()
    said = cli("judge 'old=logs/old_*' 'new=logs/new_*'")
    assert "Ship new, for now" in said
    assert "if the folders that hold no logs were failed runs, the pick would be old" in said


def test_runs_that_all_died_early_do_not_pass_a_check(cli):
    write_logs("old", 100, 5, points=40)
    write_logs("new", 101, 5, points=4)
    assert "die early" in cli("judge 'old=logs/old_*' 'new=logs/new_*' --fail-if-worse", code=2)


def test_a_trainer_that_ignores_its_seed_does_not_pass_a_check(cli):
    write_logs("old", 137, 5)
    project({"old": {"logs": "logs/old_*"}}, 130, seeds=3)
    Path("toy.py").write_text(TRAINER.replace("[run.seed,", "[42,"))
    assert "cannot judge" in cli("compare --fail-if-worse", code=2)


def test_a_job_that_an_error_ends_still_answers_from_its_finished_runs(cli, monkeypatch):
    project(levels(a=100, b=150), seeds=4)
    put = Store.put

    def full_disk(store, *arguments):
        if Path("calls.txt").exists() and len(calls()) > 5:
            raise RunError("the disk is full")
        put(store, *arguments)

    monkeypatch.setattr(Store, "put", full_disk)
    said = cli("compare --out o", code=1)
    assert "the disk is full" in said
    assert "Ship b" in said

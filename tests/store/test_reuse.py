"""Each run trains once, and nothing stale is ever reused. Work is counted in steps."""

import re

import gymnasium
import pytest
import toy_envs
from projects import STUDY, TINY, background, outputs, write_params

import ppo_anneal
from ppo_anneal.runner.pickled_code import pickled_digest

ENV, STEPS = "toy_envs:Recall-v0", TINY["ppo.total_steps"]
ARMS = {"constant": {}, "decay": {"schedule.policy_lr_decay": 0.5}}


def test_more_seeds_arms_or_episodes_train_only_what_is_new(work):
    def trained(arms, **settings):
        ppo_anneal.compare(ENV, arms, TINY | settings, out="study")
        done = work()
        return [done.get(phase, 0) / each for phase, each in (("pretrain", 64), ("train", STEPS))]

    assert trained(ARMS, seeds=4) == [4, 8]
    assert trained(ARMS, seeds=4) == [0, 0]
    assert trained(ARMS, seeds=5) == [1, 2]
    more = ARMS | {"third": {"ppo.entropy_coef": 0}}
    assert trained(more, seeds=5) == [0, 5]
    result = ppo_anneal.compare(ENV, more, TINY | {"seeds": 5, "evaluate.episodes": 7})
    assert set(work()) == {"evaluate"}
    assert len(result.scores) == 15


def test_a_configured_run_that_equals_an_arm_trains_once(cli, here, work):
    write_params(here, {"env.id": ENV, "schedule.value_clip_final": 0.2}, STUDY)
    assert "4 runs are new. The store holds 0. That takes about" in cli("check")
    cli("compare")
    assert work()["train"] == 4 * STEPS
    assert "0 runs are new. The store holds 4." in cli("check")
    assert "2 runs are new" in cli("check -S seeds=3")
    cli("train")
    assert not work()


def test_check_counts_no_more_runs_than_a_budget_allows(cli, here):
    study = STUDY["tiny"] | {"controls": True, "max_seeds": 80, "max_runs": 20}
    write_params(here, {"env.id": ENV}, {"tiny": study})
    planned, added = re.search(r"(?s)arms, (\d+) runs.*adds up to (\d+)", cli("check")).groups()
    assert int(planned) < int(planned) + int(added) <= 20


def test_an_annotated_abstract_class_of_a_notebook_has_a_digest():
    """From Python 3.14 on, such a class holds a function that refers to its whole namespace."""

    def digest(default):
        names = {"__name__": "__main__"}
        exec(f"import abc\nclass Rule(abc.ABC):\n    gain: float = {default}", names)
        return pickled_digest(names["Rule"])

    assert digest(1) == digest(1) != digest(7)


def test_a_reused_run_gives_the_bytes_of_a_fresh_one(cli, here, work, monkeypatch):
    write_params(here, {"env.id": ENV, "ppo.evaluate_every": 64}, STUDY)
    cli("train --seeds 1 -S evaluate.episodes=2")
    cli("compare --out reused")
    work(), monkeypatch.setenv("PPO_ANNEAL_STORE", "off")
    cli("compare --out fresh")
    assert work()["train"] == 4 * STEPS
    assert outputs("reused") == outputs("fresh")


def test_settings_that_change_no_result_change_no_key(work):
    ppo_anneal.train(ENV, TINY)
    work()
    same = {"compute": {"device": "auto", "workers": 2}, "env.timeout": 50}
    ppo_anneal.train(ENV, TINY | same)
    assert not work()
    ppo_anneal.train(ENV, TINY | {"compute.backend": "torch"})
    assert work()["train"] == 2 * STEPS


def test_a_notebook_cell_that_runs_again_is_reused_until_it_is_edited(work):
    def cell(reward, blank_lines):
        names = {"toy_envs": toy_envs, "gymnasium": gymnasium, "__name__": "__main__"}
        exec(
            "\n" * blank_lines + f"REWARD = {reward}\nclass Mine(toy_envs.Counter):\n"
            "    def __init__(self): super().__init__(reward=REWARD)\n"
            "def make(): return Mine()",
            names,
        )
        return set(ppo_anneal.train(names["make"], TINY).episodes["return"]), bool(work())

    assert [cell(1, 0), cell(1, 5), cell(2, 0)] == [({3}, True), ({3}, False), ({6}, True)]


def test_a_run_that_cannot_repeat_is_not_reused(work):
    for _ in range(2):
        ppo_anneal.train("toy_envs:Unrepeatable-v0", TINY)
        assert work()["train"] == 2 * STEPS


@pytest.mark.parametrize("damage", ["bit", "truncation", "junk"])
def test_a_damaged_entry_is_noticed_and_trained_again(damage, cli, here, work):
    write_params(here, {"env.id": ENV})
    cli("train --out whole")
    first = work()
    for path in here.glob(".ppo-anneal/store/??/*"):
        data = bytearray(path.read_bytes())
        data[len(data) // 2] ^= 1
        path.write_bytes({"bit": data, "truncation": data[:-1], "junk": b""}[damage])
    assert "is damaged, so that run starts again" in cli("train --out again")
    assert work() == first
    assert outputs("again") == outputs("whole")


@pytest.mark.usefixtures("database")
def test_jobs_at_once_in_one_folder_share_the_work_and_all_finish(here):
    write_params(here, {"seeds": 6})
    commands = [["ppo-anneal", "train", "--out", out] for out in ("a", "b")]
    with background(here, *commands[0]) as first, background(here, *commands[1]) as second:
        assert [job.wait(120) for job in (first, second)] == [0, 0], first.log.read_text()
        logs = first.log.read_text() + second.log.read_text()
    assert outputs("a") == outputs("b")
    lines = [line for line in logs.splitlines() if line.startswith("train:")]
    assert sum(int(line.partition("(")[2].partition(" ")[0] or 0) for line in lines) == 6


def test_gc_and_the_size_limit_remove_what_was_unused_for_longest(cli, here, work):
    write_params(here, {"env.id": ENV})
    cli("train")
    size = sum(path.stat().st_size for path in here.glob(".ppo-anneal/store/??/*"))
    cli(f"train --seeds 7,8 -S compute.store_gb={1.3 * size / 1e9}")
    work(), cli("train --seeds 7,")
    assert not work()
    assert "2 runs are new" in cli("check")
    assert "keeps 0 (0.0 MB)" in cli("gc --max-gb 0")
    assert "2 runs are new" in cli("check -S seeds=[7,8]")

"""Each learner trains once, and nothing stale is ever reused. Work is counted in steps."""

import importlib
import shutil
import sys
from pathlib import Path

import gymnasium
import pytest
import toy_envs
from gymnasium.envs.registration import EnvSpec
from projects import ROOT, STUDY, TINY, background, outputs, sh, write_params

import ppo_anneal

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
    assert "4 learners are new. The store holds 0. That takes about" in cli("check")
    cli("compare")
    assert work()["train"] == 4 * STEPS
    assert "0 learners are new. The store holds 4." in cli("check")
    assert "2 learners are new" in cli("check -S seeds=3")
    cli("train")
    assert not work()


def test_a_reused_learner_gives_the_bytes_of_a_fresh_one(cli, here, work, monkeypatch):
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
    same = {"compute": {"device": "auto", "workers": 2, "compile": True}, "env.timeout": 50}
    ppo_anneal.train(ENV, TINY | same)
    assert not work()
    ppo_anneal.train(ENV, TINY | {"compute.backend": "torch"})
    assert work()["train"] == 2 * STEPS


def test_only_code_that_a_learner_runs_is_in_its_key(tmp_path):
    shutil.copytree(ROOT / "src/ppo_anneal", tmp_path / "ppo_anneal")
    script = "from ppo_anneal.runner.digests import *; print(PACKAGE, result_code_digest())"
    digests = []
    for edited in ("runner/workers/slices.py", "runner/workers/cluster.py", "ppo/kernels/adam.py"):
        with (tmp_path / "ppo_anneal" / edited).open("a") as file:
            file.write("# a comment\n")
        package, digest = sh(tmp_path, sys.executable, "-c", script).split()
        assert package == str(tmp_path / "ppo_anneal")
        digests.append(digest)
    assert digests[0] == digests[1] != digests[2]


SHOP = """
import pathlib, gymnasium, toy_envs

class Shop(toy_envs.Counter):
    def __init__(self, prices):
        import shop_rules, shop_tax
        tip = float(pathlib.Path("data/tip.txt").read_text())
        price = float(pathlib.Path(prices).read_text())
        super().__init__(reward=shop_rules.FACTOR * shop_tax.FACTOR * price + tip)

gymnasium.register("Shop-v0", "shop:Shop")
"""


def install_tax(packages, version, factor):
    for old in packages.glob("*.dist-info"):
        shutil.rmtree(old)
    (info := packages / f"shop_tax-{version}.dist-info").mkdir(parents=True)
    (info / "METADATA").write_text(f"Metadata-Version: 2.1\nName: shop-tax\nVersion: {version}\n")
    (packages / "shop_tax.py").write_text(f"FACTOR = {factor}")


def test_a_change_to_the_environment_retrains_wherever_it_lives(
    work, monkeypatch, tmp_path_factory
):
    outside = tmp_path_factory.mktemp("outside")
    Path("data").mkdir()
    for name, text in {"data/price.csv": "1", "data/tip.txt": "0"}.items():
        Path(name).write_text(text)
    (outside / "shop.py").write_text(SHOP)
    (outside / "shop_rules.py").write_text("FACTOR = 1")
    install_tax(outside / "site-packages", "1.0", 1)
    monkeypatch.syspath_prepend(outside)
    monkeypatch.syspath_prepend(outside / "site-packages")
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    settings = TINY | {"env.kwargs.prices": "data/price.csv", "env.files": ["data/tip.txt"]}

    def earned():
        for name in ("shop_rules", "shop_tax"):
            sys.modules.pop(name, None)
        importlib.invalidate_caches()
        (total,) = set(ppo_anneal.train("shop:Shop-v0", settings).telemetry["train/episode_return"])
        return total, bool(work())

    assert [earned(), earned()] == [(3, True), (3, False)]
    (outside / "shop_rules.py").write_text("FACTOR = 100")
    assert earned() == (300, True)
    Path("data/price.csv").write_text("2")
    assert earned() == (600, True)
    install_tax(outside / "site-packages", "1.1", 2)
    assert earned() == (1200, True)
    Path("data/tip.txt").write_text("1")
    assert earned() == (1203, True)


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


def test_a_learner_that_cannot_repeat_is_not_reused(work):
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
    assert "is damaged, so that learner starts again" in cli("train --out again")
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
    cli(f"train --seeds 7,8 -S compute.store_gb={1.02 * size / 1e9}")
    work(), cli("train --seeds 7,")
    assert not work()
    assert "2 learners are new" in cli("check")
    assert "keeps 0 (0.0 MB)" in cli("gc --max-gb 0")
    assert "2 learners are new" in cli("check -S seeds=[7,8]")


SCRIPT = """
import functools, pathlib, gymnasium, ppo_anneal, projects, toy_envs
import shop.rules.prices

class Double(gymnasium.RewardWrapper):
    def reward(self, reward):
        return reward * (2 if "a" in {"a", "b", "c", "d", "e"} else 0)

def make(folder):
    tip = float(pathlib.Path(folder, "tip.txt").read_text())
    fee = gymnasium.make("fees:Fee-v0").unwrapped.reward
    return toy_envs.Counter(lengths=[1], reward=shop.rules.prices.PAY + tip + fee)

settings = projects.TINY | {"seeds": 1, "env.wrappers": [Double]}
print(ppo_anneal.train(functools.partial(make, folder="data"), settings).episodes["return"][0])
"""
FEES = "import gymnasium\ngymnasium.register('Fee-v0', 'toy_envs:Counter', kwargs={{'reward': {}}})"


def test_a_script_is_reused_until_anything_that_it_reaches_changes(here):
    files = {"script.py": SCRIPT, "shop/rules/prices.py": "PAY = 1", "data/tip.txt": "0"}
    edits = [{}, {"shop/rules/prices.py": "PAY = 10"}, {"data/tip.txt": "100"}]
    results = []
    for edit in (files | {"fees.py": FEES.format(0)}, *edits, {"fees.py": FEES.format(1000)}):
        for name, text in edit.items():
            Path(name).parent.mkdir(parents=True, exist_ok=True)
            Path(name).write_text(text)
        output = sh(here, sys.executable, "script.py", PYTHONPATH=str(ROOT / "tests"))
        results.append((float(output.split()[-1]), "train: 1 learner done (1 reused)" in output))
    assert results == [(2, False), (2, True), (20, False), (220, False), (2220, False)]


class Logging(toy_envs.Counter):
    def __init__(self, log):
        super().__init__()
        with Path(log).open("a") as file:
            file.write("made\n")


def test_a_file_that_the_environment_writes_is_named_and_can_be_left_out(work, capsys, monkeypatch):
    monkeypatch.setitem(gymnasium.registry, "Logging-v0", EnvSpec("Logging-v0", Logging))
    settings = TINY | {"env.kwargs.log": "run.log"}
    ppo_anneal.train("Logging-v0", settings)
    assert 'add "!run.log" to env.files' in capsys.readouterr().err
    for _ in range(2):
        work(), ppo_anneal.train("Logging-v0", settings | {"env.files": ["!run.log"]})
    assert not work()

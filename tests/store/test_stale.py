"""A run is reused only if nothing that it read has changed. These use real workers."""

import importlib
import json
import re
import shutil
import sqlite3
import sys
from contextlib import closing
from pathlib import Path

import pandas as pd
import pytest
from projects import NO_AUTO, ROOT, TINY, checkout, sh, stages_run, write_params

import ppo_anneal

ONE = TINY | {"seeds": 1, "pretrain.episodes": 0}
# Episodes of one step. The probe takes 48 steps, and training 96 in each copy.
SHOP = """
import functools, glob, os, pathlib, sqlite3, gymnasium

def number(path):
    return float(pathlib.Path(path).read_text())

{top}

class Shop(gymnasium.Env):
    observation_space = action_space = gymnasium.spaces.Discrete(2)
    steps = 0

    def __init__(self, place=None):
        self.place = place

    def reset(self, *, seed=None, options=None):
        return 0, {{}}

    def step(self, action):
        self.steps += 1
        return 0, float({reward}), True, False, {{}}

gymnasium.registry.pop("Shop-v0", None)
gymnasium.register("Shop-v0", Shop)
"""


def write(files):
    for name, text in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(text)


@pytest.fixture
def shop(here, tmp_path_factory, monkeypatch, capsys):
    """Writes the module `shop` outside the project. It returns a function that trains on it, and
    gives the last training return, whether that was reused, and the reason for not."""
    outside = tmp_path_factory.mktemp("outside")
    monkeypatch.syspath_prepend(outside)
    monkeypatch.syspath_prepend(outside / "site-packages")

    def make(reward, top="", env="shop:Shop-v0", **settings):
        write({outside / "shop.py": SHOP.format(reward=reward, top=top)})
        importlib.invalidate_caches()

        def train():
            result = ppo_anneal.train(env, ONE | settings)
            said = capsys.readouterr()
            reason = re.findall("runs are new because (.*) changed", said.err)
            reused = "\ntrain: 1 run done (1 reused)" in said.out
            return result.telemetry["train/episode_return"].iloc[-1], reused, *reason[:1]

        return train

    make.folder = outside
    yield make
    for name in ("shop", "rules", "shop_tax"):
        sys.modules.pop(name, None)


def test_a_file_by_a_fixed_path_or_beside_the_module(shop):
    write({"prices.csv": "1", shop.folder / "tip.txt": "0"})
    train = shop(
        "number('prices.csv') + TIP", "TIP = number(pathlib.Path(__file__).with_name('tip.txt'))"
    )
    assert [train(), train()] == [(1, False), (1, True)]
    write({"prices.csv": "5"})
    assert train() == (5, False, "prices.csv")
    write({shop.folder / "tip.txt": "2"})
    assert train() == (7, False, "tip.txt")
    write({"prices.csv": "1", shop.folder / "tip.txt": "0"})
    assert train() == (1, True)


def test_a_file_that_is_read_only_late_in_training(shop):
    write({"levels/9.txt": "1", "levels/unused.txt": "1"})
    train = shop("number('levels/9.txt') if self.steps > 55 else 0")
    assert train() == (1, False)
    write({"levels/unused.txt": "5"})
    assert train() == (1, True)
    write({"levels/9.txt": "5"})
    assert train() == (5, False, "levels/9.txt")


def test_a_file_that_is_edited_while_an_environment_keeps_reading_it(shop):
    write({"prices.csv": "1", "edit": "yes"})
    top = """
def price(steps):
    if steps == 60 and os.lstat("edit").st_size:  # by C code, so as unseen as the user's editor
        __import__("ctypes").CDLL(None).system(b"printf 5 > prices.csv; : > edit")
    return number("prices.csv")
"""
    train = shop("price(self.steps)", top, **NO_AUTO)
    assert train() == (5, False)
    write({"prices.csv": "1"})
    assert [train(), train()] == [(1, False, "prices.csv"), (1, True)]


def test_a_level_that_moves_to_another_folder(shop):
    write({"levels/easy/1.txt": "", "levels/easy/2.txt": "", "levels/hard/3.txt": ""})
    train = shop("4 * HARD - 3 if self.steps > 55 else 0", "HARD = len(glob.glob('levels/hard/*'))")
    assert train() == (1, False)
    Path("levels/easy/2.txt").rename("levels/hard/2.txt")
    assert train() == (5, False, "the folder levels/hard")


@pytest.mark.parametrize("settings", [{"env.kwargs.place": "maps"}, {"env.files": "maps"}], ids=str)
def test_a_file_that_python_never_opens_under_a_linked_folder(settings, shop):
    write({"elsewhere/a.txt": "1", "maps/b.txt": ""})
    Path("maps/linked").symlink_to(Path("elsewhere").absolute())
    train = shop("os.lstat('maps/linked/a.txt').st_size if self.steps > 55 else 0", **settings)
    assert [train(), train()] == [(1, False), (1, True)]
    write({"elsewhere/a.txt": "55555"})
    assert train() == (5, False, "maps")


@pytest.mark.parametrize(
    ("reward", "top", "reason"),
    [
        ("os.environ['PRICE']", "", "what it does in its first steps"),
        ("PRICE if self.steps > 55 else 0", "PRICE = os.getenv('PRICE')", "$PRICE"),
    ],
    ids=["in a step", "at import"],
)
def test_an_environment_variable(reward, top, reason, shop, monkeypatch):
    train = shop(reward, top)
    monkeypatch.setenv("PRICE", "1")
    assert train() == (1, False)
    monkeypatch.setenv("PRICE", "5")
    assert train() == (5, False, reason)


def test_a_packages_data(shop):
    write({shop.folder / "rules/__init__.py": "", shop.folder / "rules/price.txt": "1"})
    train = shop(
        "pkgutil.get_data('rules', 'price.txt') if self.steps > 55 else 0", "import pkgutil"
    )
    assert train() == (1, False)
    write({shop.folder / "rules/price.txt": "5"})
    assert train() == (5, False, "rules/price.txt")


def test_a_built_in_task_reads_nothing(here):
    write({"src/user_envs/__init__.py": ""})
    ppo_anneal.train("CartPole-v1", ONE, out="a")
    assert "late_reads" not in json.loads(Path("a/data/train/run.json").read_text())


def test_a_database(shop):
    def set_price(price):
        with closing(sqlite3.connect("shop.db")) as database:
            database.execute(f"pragma user_version = {price}")

    price = "sqlite3.connect('shop.db').execute('pragma user_version').fetchone()[0]"
    train = shop(f"{price} if self.steps > 55 else 0")
    set_price(1)
    assert train() == (1, False)
    set_price(5)
    assert train() == (5, False, "shop.db")


def test_a_cached_function_that_a_factory_imports_and_a_package_behind_a_lambda(shop):
    def install_tax(version, factor):
        packages = shop.folder / "site-packages"
        shutil.rmtree(packages, ignore_errors=True)
        metadata = f"Metadata-Version: 2.1\nName: shop-tax\nVersion: {version}\n"
        write({packages / f"shop_tax-{version}.dist-info/METADATA": metadata})
        write({packages / "shop_tax.py": f"FACTOR = {factor}"})

    rules = "import functools\n@functools.cache\ndef price(): return {}"
    write({shop.folder / "rules.py": rules.format(1)})
    install_tax("1.0", 1)
    top = "import shop_tax\nfrom rules import price"
    factory = lambda: importlib.import_module("gymnasium").make("shop:Shop-v0")  # noqa: E731
    train = shop("price() * shop_tax.FACTOR if self.steps > 55 else 0", top, factory)
    assert train() == (1, False)
    write({shop.folder / "rules.py": rules.format(5)})  # the same size, within the same second
    assert train() == (5, False, "rules.py")
    install_tax("1.1", 20)
    assert train() == (100, False, "the package shop_tax")


def test_workers_get_what_the_caller_has_set(shop):
    top = "import threading, time\nPRICE, BEGAN, LOCK = 1, time.time(), threading.Lock()"
    train = shop("PRICE * getattr(self, 'share', 1)", top)
    module = importlib.import_module("shop")
    assert train() == (1, False)
    module.PRICE, module.Shop.share = 5, 2
    assert [train(), train()] == [(10, False, "shop.PRICE, shop.Shop.share"), (10, True)]
    module.PRICE = module.LOCK
    with pytest.raises(ppo_anneal.InputError, match=r"shop\.PRICE cannot be sent"):
        train()


def test_code_that_was_edited_after_the_caller_imported_it_is_refused_until_it_is_reloaded(shop):
    shop("1")
    module = importlib.import_module("shop")
    train = shop("2 + 3")
    with pytest.raises(ppo_anneal.InputError, match=r"importlib\.reload\(shop\)"):
        train()
    importlib.reload(module)
    assert train() == (5, False)


def test_what_it_writes_and_what_it_never_reads_retrain_nothing(shop):
    write({"src/user_envs/__init__.py": "", "src/user_envs/other.py": "", "clock.txt": "0"})
    top = "open('run.log', 'a').write('made'); number('clock.txt')"
    train = shop("1", top, **{"env.kwargs.place": "run.log", "env.files": "!clock.txt"})
    assert train() == (1, False)
    write({"src/user_envs/other.py": "X = 1", "src/user_envs/notes.txt": "", "clock.txt": "1"})
    assert train() == (1, True)


def test_a_set_of_strings_has_one_order_and_a_printing_start_up_hangs_nothing(shop, monkeypatch):
    write({shop.folder / "sitecustomize.py": "print('hello'); print('no newline', end='')"})
    monkeypatch.setenv("PYTHONPATH", str(shop.folder))
    monkeypatch.setenv("PYTHONUNBUFFERED", "1")
    monkeypatch.setenv("PPO_ANNEAL_STORE", "off")
    train = shop("''.join({'1', '2', '3', '4', '5', '6'})")
    assert train() == train()


SCRIPT = """
import functools, gymnasium, numba, ppo_anneal, projects, toy_envs
import shop.rules.prices

@numba.njit
def doubled(reward):
    return {factor} * reward

class Double(gymnasium.RewardWrapper):
    def reward(self, reward):
        return doubled(reward) if "a" in {{"a", "b", "c", "d", "e"}} else 0

@functools.cache
def pay():
    return shop.rules.prices.PAY

settings = projects.TINY | {{"seeds": 1, "env.wrappers": [Double]}}
result = ppo_anneal.train(lambda: toy_envs.Counter(lengths=[1], reward=pay()), settings)
print(result.episodes["return"][0])
"""


def test_a_script_is_reused_until_anything_that_it_reaches_changes(here):
    edits = [
        {"script.py": SCRIPT.format(factor=2), "shop/rules/prices.py": "PAY = 1"},
        {"script.py": "# a comment\n" + SCRIPT.format(factor=2)},
        {"script.py": SCRIPT.format(factor=3), "shop/rules/prices.py": "PAY = 5"},
    ]
    results = []
    for edit in edits:
        write(edit)
        output = sh(here, sys.executable, "script.py", PYTHONPATH=str(ROOT / "tests"))
        results.append((float(output.split()[-1]), "train: 1 run done (1 reused)" in output))
    assert results == [(2, False), (2, True), (15, False)]
    assert "because shop/rules/prices.py, the environment changed" in output


def test_only_the_code_that_a_run_runs_is_in_its_key_and_no_comment(tmp_path):
    shutil.copytree(ROOT / "src/ppo_anneal", tmp_path / "ppo_anneal")
    script = "from ppo_anneal.ppo.phases import task; print(task.__file__, task.our_versions())"
    edits = [("runner/job.py", "X = 1"), ("ppo/diagnoses.py", "X = 1"), ("ppo/agent.py", "# X = 1")]
    digests = []
    for name, line in [*edits, ("ppo/kernels/adam.py", "X = 1")]:
        with (tmp_path / "ppo_anneal" / name).open("a") as file:
            file.write(f"{line}\n")
        path, _, digest = sh(tmp_path, sys.executable, "-c", script).partition(" ")
        assert path.startswith(str(tmp_path))
        digests.append(digest)
    assert digests[0] == digests[1] == digests[2] != digests[3]


def test_check_says_why_runs_are_new_and_a_folder_keeps_its_results(shop, cli, processes, here):
    shop("number('prices.csv') + (number('late.txt') if self.steps > 55 else 0)")
    write({"prices.csv": "1", "late.txt": "0"})
    write_params(here, ONE | {"env.id": "shop:Shop-v0"})
    cli("train --out a --no-tracking")
    assert "0 runs are new" in cli("check")
    for name, changed in (("late.txt", "late.txt"), ("prices.csv", "late.txt, prices.csv")):
        write({name: "2"})
        assert f"runs are new because {changed} changed" in cli("check")
        assert re.search("other (code or data|settings)", cli("train --out a", code=2))


def test_dvc_reruns_for_a_late_read_and_restores_nothing_stale(
    shop, cli, processes, here, blank_database
):
    shop("number('late.txt') if self.steps > 55 else 0")
    checkout(here, ONE | {"env.id": "shop:Shop-v0"})
    shutil.copy(blank_database, here)
    path = {"PYTHONPATH": str(shop.folder)}

    def repro(price):
        write({"late.txt": price})
        ran = stages_run(sh(here, "dvc", "repro", "train", **path))
        return pd.read_csv("data/train/telemetry.csv")["train/episode_return"].iloc[
            -1
        ], "train" in ran

    assert repro("1") == (1, True)
    Path(".ppo-anneal").rename("aside")  # as after `dvc pull`
    assert "0 runs are new. The store holds 0, and `dvc repro` keeps 1 more" in cli("check")
    assert repro("1") == (1, False)
    shutil.copytree("aside", ".ppo-anneal", dirs_exist_ok=True)
    assert [repro("5"), repro("1")[0]] == [(5, True), 1]
    assert "file:late.txt" in json.loads(Path("data/train/run.json").read_text())["late_reads"]
    shutil.rmtree(".ppo-anneal")  # as for a colleague who has pulled the outputs
    write({"late.txt": "7"})
    assert "1 runs are new" in cli("check")
    assert repro("7") == (7, True)

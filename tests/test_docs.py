"""Run each page's examples in order, in a new project, with the settings shrunk."""

import copy
import os
import re
import runpy
import shlex
import shutil
from pathlib import Path

import pytest
from projects import ROOT, commit, sh, wait_for_queue
from ruamel.yaml import YAML

from ppo_anneal.config.dotted import merge, nest
from ppo_anneal.config.params_file import read_params
from ppo_anneal.config.parsing import parse
from ppo_anneal.config.run_config import PHASES
from ppo_anneal.pipeline import open_project, stages

PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/*.md"))]
SHRUNK = nest(
    {
        "seeds": 1,
        "ppo.total_steps": 32,
        "ppo.rollout_steps": 16,
        "ppo.epochs": 1,
        "env.num_envs": 1,
        "evaluate.episodes": 1,
        "pretrain.episodes": 1,
        "pretrain.gradient_steps": 2,
        "compute.workers": 1,
    }
)


RUN_SECTIONS = ("env", "pretrain", "ppo", "evaluate")


def shrunk(data):
    assert not parse(data)[1]
    data = copy.deepcopy(data)
    for study in (data.get("ablation") or {}).get("studies", {}).values():
        study["max_seeds"] = study.get("max_seeds") and 2
    if data.get("trainer"):
        return data | {"seeds": 2}
    data = merge(data, SHRUNK)
    if data["ppo"].get("extra_steps"):
        data["ppo"]["extra_steps"] = 32
    for study in (data.get("ablation") or {}).get("studies", {}).values():
        study["base"] = merge(study.get("base") or {}, {k: SHRUNK[k] for k in RUN_SECTIONS})
        if study.get("search"):
            study["search"]["budget"] = 4
    return data


def examples(page):
    return re.findall(
        r"^```(sh|python|yaml)\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL
    )


class Reader:
    def __init__(self, cli, monkeypatch):
        self.cli, self.monkeypatch, self.names = cli, monkeypatch, {}
        self.has_shrunk = False
        cli("init")
        shutil.copytree(ROOT / "examples", "examples")
        self.yaml("ablation: {studies: {only: {arms: {constant: {}}}}}")

    def python(self, code):
        if path := re.match(r"# (src/\S+)", code):
            Path(path[1]).write_text(code)
            code = code.partition("gymnasium.register")[0]
        exec(code, self.names)

    def yaml(self, text):
        params, more = read_params(Path("params.yaml")), YAML(typ="safe").load(text)
        if "studies" in more.get("ablation", {}):
            del params["ablation"]["studies"]
        YAML().dump(merge(params, more), Path("params.yaml"))
        self.cli("check")

    def sh(self, text):
        for line in text.splitlines():
            for command in line.split("&&"):
                program, *arguments = shlex.split(command, comments=True)
                getattr(self, program.replace("-", "_").replace(".", "source"))(*arguments)

    def ppo_anneal(self, *arguments):
        self.cli(shlex.join([*arguments, "--help"] if arguments[0] == "ui" else arguments))

    def dvc(self, *arguments):
        """test_dvc.py has `dvc repro` itself, so here its stages run bare. All else is real."""
        if arguments == ("repro",):
            stages.inputs()
            for phase in PHASES:
                stages.run_step(phase)
            for study in read_params(Path("params.yaml"))["ablation"]["studies"]:
                with self.monkeypatch.context() as patch:
                    patch.setenv("DVC_STAGE", f"ablate@{study}")
                    stages.ablate()
            stages.controls()
            stages.report()
            return
        if arguments[:2] == ("exp", "run") and not self.has_shrunk:
            YAML().dump(shrunk(read_params(Path("params.yaml"))), Path("params.yaml"))
            commit(Path())
            self.has_shrunk = True
        sh(Path(), "dvc", *arguments)
        if arguments[:2] == ("queue", "start"):
            wait_for_queue(Path())

    def git(self, *arguments):
        sh(Path(), "git", *arguments)

    def cd(self, folder):
        os.chdir(folder)

    def make(self, target, *variables):
        assert f"\n{target}:" in (ROOT / "Makefile").read_text()
        for variable in variables:
            self.cli(f"preset {variable.removeprefix('PRESET=')} --force")

    def source(self, script):
        assert script == ".venv/bin/activate"

    def pip(self, verb, target):
        extras = re.findall(r"\w+", target.partition("[")[2])
        assert all(f"\n{extra} = [" in (ROOT / "pyproject.toml").read_text() for extra in extras)


@pytest.fixture
def small(cli, monkeypatch):
    monkeypatch.setattr(open_project, "parse", lambda data, *more: parse(shrunk(data), *more))


@pytest.mark.parametrize(
    "page", [page for page in PAGES if examples(page)], ids=lambda page: page.name
)
def test_the_examples_run(page, cli, database, small, monkeypatch):
    monkeypatch.setattr(stages, "stop_with_dvc", lambda: None)
    reader = Reader(cli, monkeypatch)
    for language, code in examples(page):
        getattr(reader, language)(code)


def test_the_example_of_an_environment_answers(small, capsys):
    runpy.run_path(str(ROOT / "examples/corridor.py"), run_name="__main__")
    assert "entropy_decay" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("name", "arms", "max_runs"),
    [
        ("sb3_on_a_budget", ["usual", "high", "decay"], 3),
        ("existing_logs", ["last_week", "today"], 2),
    ],
)
def test_the_examples_of_stable_baselines3_rank_their_arms(name, arms, max_runs, cli, capsys):
    runpy.run_path(str(ROOT / f"examples/{name}.py"))["main"](256, max_runs)
    ranked = re.findall(r"^  (\w+)", capsys.readouterr().out, re.MULTILINE)
    assert set(arms) <= set(ranked)


def anchors(page):
    headings = re.findall(r"^#+ (.+)$", page.read_text(), re.MULTILINE)
    return [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_and_named_files_exist(page):
    text = page.read_text()
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", text):
        linked = page.parent / target if target else page
        assert linked.exists()
        assert not anchor or anchor in anchors(linked)
    for name in re.findall(r"`((?!src/user_envs)\w+/[\w/]+\.py)`", text):
        assert (ROOT / name).exists() or (ROOT / "src/ppo_anneal" / name).exists()

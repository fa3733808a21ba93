"""Run each page's examples in order, in a new project, with the settings shrunk."""

import os
import re
import shlex
from pathlib import Path

import pytest
from dvc.cli import parse_args
from dvc.utils.hydra import apply_overrides, get_hydra_sweeps
from projects import ROOT
from ruamel.yaml import YAML

from ppo_anneal.pipeline import preflight, stages
from ppo_anneal.settings.files import nest, read_params
from ppo_anneal.settings.parsing import merge, parse
from ppo_anneal.settings.run import STEPS

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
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
    }
)


def examples(page):
    return re.findall(
        r"^```(sh|python|yaml)\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL
    )


class Reader:
    def __init__(self, cli, monkeypatch):
        self.cli, self.monkeypatch, self.names = cli, monkeypatch, {}
        cli("init")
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
        """test_dvc.py runs DVC itself. Here its parser reads the line, and the stages run bare."""
        overrides = getattr(parse_args(arguments), "set_param", [])
        for sweep in get_hydra_sweeps({"params.yaml": overrides}) if overrides else ():
            apply_overrides("params.yaml", sweep["params.yaml"])
            self.cli("check")
        if arguments == ("repro",):
            for step in STEPS:
                stages.run_step(step)
            for study in read_params(Path("params.yaml"))["ablation"]["studies"]:
                self.monkeypatch.setenv("DVC_STAGE", f"ablate@{study}")
                stages.ablate()
            stages.report()

    def cd(self, folder):
        os.chdir(folder)

    def make(self, target, *variables):
        assert f"\n{target}:" in (ROOT / "Makefile").read_text()
        for variable in variables:
            self.cli(f"preset {variable.removeprefix('PRESET=')} --force")

    def source(self, script):
        assert script == ".venv/bin/activate"

    def pip(self, verb, target):
        extras = re.findall(r"\w+", target)
        assert all(f"\n{extra} = [" in (ROOT / "pyproject.toml").read_text() for extra in extras)


@pytest.mark.parametrize(
    "page", [page for page in PAGES if examples(page)], ids=lambda page: page.name
)
def test_the_examples_run(page, cli, monkeypatch):
    def shrunk(data):
        assert not parse(data)[1]
        return parse(merge(data, SHRUNK))

    monkeypatch.setattr(preflight, "parse", shrunk)
    monkeypatch.setattr(stages, "stop_with_dvc", lambda: None)
    reader = Reader(cli, monkeypatch)
    if page.name == "telemetry.md":  # it reads the outputs of an earlier run
        reader.dvc("repro")
    for language, code in examples(page):
        getattr(reader, language)(code)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_and_named_files_exist(page):
    text = page.read_text()
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", text):
        linked = page.parent / target if target else page
        assert linked.exists()
        assert not anchor or re.search(
            rf"^#+ {anchor.replace('-', '.')}$", linked.read_text(), re.I | re.M
        )
    for name in re.findall(
        r"\b((?:benchmarks|settings|learning|analysis|pipeline|networks|envs)/[\w/]+\.py)", text
    ):
        assert (ROOT / name).exists() or (ROOT / "src/ppo_anneal" / name).exists()

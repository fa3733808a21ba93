"""Every box on a page gives the settings of the pick beside it, as YAML and as a command."""

import json
import re
import shlex
from html import unescape

import pytest
from ruamel.yaml import YAML

from ppo_anneal.config.dotted import flatten, merge
from ppo_anneal.config.overrides import apply_overrides

TRAINER = """
import random

def train(run):
    values = run.hyperparams
    wants_decay = values["task"] != "cartpole" and values["steps"] > 100
    decays = run.at(1.0)["lr"] < values["lr"]
    return (100 if decays == wants_decay else 50) + random.Random(run.seed).random()
"""
ARMS = {"constant": {}, "decay": {"schedule": {"lr_final": 0.0}}}
TASKS = {name: {"hyperparams": {"task": name}} for name in ("cartpole", "pendulum", "hopper")}


def sections(folder):
    """Return each section's id with its pick and its boxes, by their language."""
    page, found = (folder / "data/report/index.html").read_text(encoding="utf-8"), {}
    for name, section in re.findall('<section id="study-(.*?)">(.*?)</section>', page, re.S):
        boxes = re.findall(r'<pre class="(\w+)">(.*?)</pre>', section, re.S)
        pick = re.search('class="ranked picked" data-arm="(.*?)"', section)[1]
        found[name] = pick, [(kind, unescape(re.sub("<.*?>", "", text))) for kind, text in boxes]
    return found


def pasted(params, boxes):
    """Return the dotted settings that the YAML leaves in the file, and those of the command."""
    in_file = merge(params, YAML(typ="safe").load(dict(boxes).get("yaml", "{}")))
    words = shlex.split(boxes[-1][1])
    assert words[:3] == ["ppo-anneal", "train", "--defaults"]
    return flatten(in_file), flatten(apply_overrides({}, words[4::2], print))


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, {"s": ("decay", "hopper", 200)}),
        (
            {"tasks": TASKS},
            {
                "s": ("decay", "cartpole", 200),
                "s-cartpole": ("constant", "cartpole", 200),
                "s-pendulum": ("decay", "pendulum", 200),
                "s-hopper": ("decay", "hopper", 200),
            },
        ),
        (
            {"lengths": [0.5, 2]},
            {"s": ("decay", "hopper", 400), "s-x0.5": ("constant", "hopper", 100)},
        ),
    ],
    ids=["plain", "tasks", "lengths"],
)
def test_each_section_of_a_study_has_the_boxes_of_its_own_pick(cli, here, options, expected):
    params = {
        "seeds": 3,
        "trainer": {"function": "boxed:train"},
        "hyperparams": {"lr": 0.1, "task": "hopper", "steps": 200},
        "schedule": {"lr_final": 0.0},  # so the constant's YAML has to undo it
        "ablation": {"studies": {"s": {"arms": ARMS, "max_seeds": None, **options}}},
    }
    (here / "boxed.py").write_text(TRAINER)
    (here / "params.yaml").write_text(json.dumps(params))
    printed = cli("compare --out out")
    found = sections(here / "out")
    found.pop("configured", None)  # the top of params.yaml, which is no study and has no box
    printed_for_all = "To train decay on cartpole (as the pick over all tasks)" in printed
    assert printed_for_all == ("tasks" in options)
    assert found.keys() == expected.keys()
    for name, (pick, boxes) in found.items():
        for settings in pasted(params, boxes):
            arm = "decay" if settings.get("schedule.lr_final") == 0 else "constant"
            given = arm, settings["hyperparams.task"], settings["hyperparams.steps"]
            assert given == expected[name]
            assert arm == pick


def test_a_search_on_another_environment_names_it_and_keeps_the_users_compute(cli, here):
    params = {"compute": {"workers": 1}, "pretrain": {"episodes": 0}, "evaluate": {"episodes": 1}}
    (here / "params.yaml").write_text(json.dumps(params))
    cli(
        "search policy_lr --env Pendulum-v1 --total-steps 2048 --seeds 3 --budget 8"
        " --no-schedules --out out"
    )
    ((pick, boxes),) = sections(here / "out").values()
    trained = json.loads((here / f"out/data/ablation/search/{pick}/train/run.json").read_text())
    for settings in pasted(params, boxes):
        assert settings["env.id"] == "Pendulum-v1"
        assert settings["compute.workers"] == 1
        assert settings["ppo.total_steps"] == 2048
        assert settings.get("ppo.policy_lr", 3e-4) == trained["settings"]["ppo"]["policy_lr"]

"""`-S`, against DVC's own reading of it."""

import shlex

import pytest
from dvc.utils.hydra import apply_overrides as dvc_apply
from hypothesis import given
from hypothesis import strategies as st
from projects import ROOT

from ppo_anneal.config.external import ExternalConfig
from ppo_anneal.config.overrides import apply_overrides, train_command
from ppo_anneal.config.params_file import read_params
from ppo_anneal.config.parsing import parse
from ppo_anneal.config.ppo import PPOConfig
from ppo_anneal.config.project import Arm
from ppo_anneal.errors import InputError

SHIPPED = read_params(ROOT / "params.yaml")


def as_dvc_reads(overrides, folder):
    path = folder / "params.yaml"
    path.write_bytes((ROOT / "params.yaml").read_bytes())
    dvc_apply(path, overrides)
    return read_params(path)


@pytest.mark.parametrize(
    "overrides",
    [
        ["schedule.policy_lr_final=0.00001", "ppo.total_steps=1e5"],
        ["+env.kwargs.a={b:off}", "+env.kwargs.c=010", "+env.kwargs.d=True"],
        ["network.hidden.0=128"],
        ["network.hidden=[1,2,3]", "network.hidden.2=9"],
        ["ppo.value_lr=${ppo.policy_lr}", "ppo.policy_lr=0.5"],
        ["ppo.weight_decay={value:0.1}", "ppo.max_grad_norm=NULL"],
        ["env.wrappers=['gymnasium.wrappers:ClipAction']", "seeds=[3,4]"],
    ],
    ids=" ".join,
)
def test_overrides_are_read_as_dvc_reads_them(overrides, tmp_path):
    ours = parse(apply_overrides(SHIPPED, overrides, print))
    assert ours == parse(as_dvc_reads(overrides, tmp_path))
    assert not ours[1]
    assert ours != parse(SHIPPED)


def test_a_list_item_can_be_set_with_no_file():
    assert apply_overrides({}, ["network.hidden.0=128"], print) == {
        "network": {"hidden": [128, 64]}
    }


def test_emptying_a_mapping_works_and_says_that_dvc_differs():
    said, data = [], {"env": {"curriculum": {"length": {"start": 1, "final": 2}}}}
    assert apply_overrides(data, ["env.curriculum={}"], said.append) == {"env": {"curriculum": {}}}
    assert "`dvc exp run` would keep it" in said[0]


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("ppo.gamma", "expected one key=value"),
        ("ppo.gamma=0.9,0.8", "sweeps"),
        ("a b=1", "expected one key=value"),
        ("network.hidden.2=1", "a list of 2"),
        ("a=" + "[" * 500 + "]" * 500, "expected one key=value"),
    ],
    ids=range(5),
)
def test_a_malformed_override_is_refused(override, message):
    with pytest.raises(InputError, match=message):
        apply_overrides(SHIPPED, [override], print)


TEXT = st.text("a1 ,'\"\\:[{=.$-é", max_size=8)
NAMES = st.sampled_from(["a", "coût", "total cost", "1", "null", "a.b", "x=y", "`", 'q"'])
VALUES = TEXT | st.floats(-1e20, 1e20) | st.lists(TEXT) | st.dictionaries(NAMES, TEXT, min_size=1)


def pasted(config):
    """The settings that the command for these trains, from no file at all."""
    words = shlex.split(train_command(Arm(None, "a", config, (0, 1))))
    assert words[:3] == ["ppo-anneal", "train", "--defaults"]
    project, problems = parse(apply_overrides({}, words[4::2], print))
    assert not problems
    return project.configured.config


@given(st.dictionaries(NAMES, VALUES), NAMES, st.floats(1e-9, 1))
def test_a_recommended_command_reaches_its_settings_whatever_their_names(kwargs, metric, rate):
    env = {"kwargs": kwargs, "metrics": {metric: "sum"}, "files": ["my prices.csv"]}
    env["wrappers"] = [{"name": "a:B", "kwargs": kwargs}]
    wanted = {"env": env, "ppo.policy_lr": rate, "schedule.gamma_points": [[0.5, rate]]}
    config = PPOConfig().with_settings(wanted)
    assert pasted(config) == config


@given(st.dictionaries(NAMES.filter(lambda name: "." not in name), VALUES | st.integers(0, 9)))
def test_so_does_one_for_a_trainer_of_ones_own(hyperparams):
    config = ExternalConfig(trainer={"function": "a:b"}, hyperparams=hyperparams)
    assert pasted(config) == config


def test_a_dot_in_a_hyperparams_name_is_refused_with_a_way_out():
    (problem,) = parse({"trainer": {"command": "x"}, "hyperparams": {"agent.lr": 1}})[1]
    assert "so nest it, as in agent: {lr: …}" in problem

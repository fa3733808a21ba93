import gymnasium
import numpy as np
import pytest
import toy_envs
from gymnasium import spaces
from training import config_of, evaluate, toy, train

from ppo_anneal import InputError, load_policy
from ppo_anneal.envs.actions import ActionCodec
from ppo_anneal.envs.interface import Interface
from ppo_anneal.envs.masks import MaskReader

CASES = [(action, "box") for action in toy_envs.ACTION_SPACES]
CASES += [("discrete", seen) for seen in ("image", "nested", "text", "one_of")]


@pytest.mark.parametrize("lstm", [None, 4])
@pytest.mark.parametrize(("action", "observation"), CASES)
def test_every_space_trains_evaluates_and_loads(action, observation, lstm, tmp_path):
    settings = {"network.lstm": lstm, "ppo.total_steps": 64, "env.normalize_observations": True}
    run = config_of(toy("Spaces", action=action, observation=observation), settings)
    rows, checkpoint = train(run)  # the environment rejects any action outside its space
    assert [row["diverged"] for row in rows] == [None, None]
    assert [episode["length"] for episode in evaluate(run, checkpoint)] == [5, 5, 5]
    (tmp_path / "a.pt").write_bytes(checkpoint)
    env, policy = toy_envs.Spaces(action, observation), load_policy(tmp_path / "a.pt")
    for deterministic in (True, False):
        assert env.action_space.contains(policy.act(env.reset(seed=0)[0], deterministic))


def test_an_offset_is_applied_and_undone():
    codec = ActionCodec(spaces.Discrete(3, start=-1))
    assert codec.decode(np.float32([[0], [1], [2]])) == [-1, 0, 1]
    assert codec.encode(np.array([-1, 1])).tolist() == [[0], [2]]


@pytest.mark.parametrize(("low", "high"), [(-2, 2), (0, 4.1), (-0.05, 0.05), (50, 900)])
def test_every_dimension_with_finite_bounds_is_scaled(low, high):
    space = spaces.Box(np.float32([-9, low]), np.float32([np.inf, high]))
    columns = ActionCodec(space).bounded.tolist()
    assert columns == [1]
    codec, ends = ActionCodec(space, scaled=columns), np.float32([[3, -1], [3, 1]])
    np.testing.assert_allclose(codec.decode(ends), [[3, low], [3, high]], atol=1e-6)
    np.testing.assert_allclose(codec.encode(np.array(codec.decode(ends))), ends, atol=1e-6)


@pytest.mark.parametrize(
    ("kwargs", "name"), [({"action": "text"}, "Text"), ({"observation": "sequence"}, "Sequence")]
)
def test_other_spaces_are_refused_by_name(kwargs, name):
    with pytest.raises(InputError, match=name):
        Interface.of(toy_envs.Spaces(**kwargs))


def test_wrappers_apply_in_order():
    wrappers = [
        {"name": "gymnasium.wrappers:TimeLimit", "kwargs": {"max_episode_steps": 2}},
        "gymnasium.wrappers:FlattenObservation",
    ]
    assert train(config_of({"env.wrappers": wrappers}))[0][0]["train/episode_length"] == 2


TABLE = ("op", {1: [], 2: ["pair"]})
FACTORED = spaces.Dict(
    [("op", spaces.Discrete(2, start=1)), ("pair", spaces.MultiDiscrete([2, 3]))]
)


@pytest.mark.parametrize(
    ("mask", "rows"),
    [
        ([1, 0, 0, 1, 1, 0, 1], ["1001101"] * 2),
        (np.array([1, 0, 0, 1, 1, 0, 1], np.int8), ["1001101"] * 2),
        ({"op": [0, 1]}, ["0111111"] * 2),
        ({"pair": (np.array([0, 1]), np.array([1, 0, 0]))}, ["1101100"] * 2),
        ({"pair": (None, [[1, 0, 0], [0, 0, 1]])}, ["1111100", "1111001"]),
        ({"pair": np.array([[1, 0, 1, 1, 1], [0, 1, 1, 1, 0]])}, ["1110111", "1101110"]),
        (np.array([1, 0, 0, 1, 1, 0, 1], bool), ["1001101"] * 2),
        ({"pair": (None, np.array([[1, 0, 0], [0, 0, 1]], bool))}, ["1111100", "1111001"]),
    ],
)
def test_mask_forms(mask, rows):
    out = np.ones((2, 7), bool)
    MaskReader(ActionCodec(FACTORED, *TABLE)).read(mask, out)
    assert ["".join(map(str, row)) for row in out.astype(int)] == rows


@pytest.mark.parametrize(
    ("mask", "message"),
    [
        ({"op": [1]}, "op has shape"),
        ({"op": np.array([True])}, "op has shape"),
        ({"po": [1]}, "names po"),
    ],
)
def test_a_bad_mask_is_refused(mask, message):
    with pytest.raises(InputError, match=message):
        MaskReader(ActionCodec(FACTORED, *TABLE)).read(mask, np.ones((2, 7), bool))


@pytest.mark.parametrize(
    ("head", "table", "message"),
    [
        ("opp", TABLE[1], "did you mean op"),
        ("op", {1: []}, "one row for each"),
        ("op", {1: [], 2: ["x"]}, "no head 'x'"),
    ],
)
def test_a_bad_table_is_refused(head, table, message):
    with pytest.raises(InputError, match=message):
        ActionCodec(FACTORED, head, table)


def test_taxi_takes_only_legal_actions():
    run = config_of({"env.id": "Taxi-v4", "ppo.total_steps": 512, "ppo.rollout_steps": 256})
    rows, checkpoint = train(run)
    assert gymnasium.spec("Taxi-v4").max_episode_steps == 200
    assert rows[0]["train/episode_return"] >= -200  # an illegal pickup would cost 10
    assert all(episode["return"] >= -200 for episode in evaluate(run, checkpoint))

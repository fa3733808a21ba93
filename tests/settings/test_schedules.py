from itertools import pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st
from training import config_of

from ppo_anneal.config.schedules import Ramp, Schedule, progress
from ppo_anneal.errors import InputError

positive = st.floats(1e-8, 1e4)
shapes = st.sampled_from(["linear", "cosine", "geometric"])


@pytest.mark.parametrize(
    ("schedule", "at", "value"),
    [
        (Schedule(3e-4, decay=0.9, floor=1e-5), 0, 3e-4),
        (Schedule(3e-4, decay=0.9, floor=1e-5), 1, 3e-5),
        (Schedule(0.05, decay=0.9), 0.5, 0.0275),
        (Schedule(1e-4, decay=0.99, floor=5e-5), 1, 5e-5),
        (Schedule(10, 0.2, "geometric"), 0.5, 1.41421),
        (Schedule(1, 0, "cosine"), 0.25, 0.853553),
        (Schedule(1e-6, floor=1e-5), 1, 1e-6),
        (Schedule(1, 0, warmup=0.2), 0, 0.1),
        (Schedule(1, 0, warmup=0.2), 0.1, 0.55),
        (Schedule(1, 0, warmup=0.2), 0.6, 0.5),
        (Schedule(1, decay=0.5, warmup=0.5), 0.75, 0.75),
        (Schedule(1, warmup=1), 1, 1),
        (Schedule(1, points=((0.5, 3), (0.75, 2))), 0.25, 2),
        (Schedule(1, points=((0.5, 3), (0.75, 2))), 1, 2),
        (Schedule(1, points=((0, 5), (1, 3))), 0.5, 4),
        (Schedule(1, shape="step", points=((0.5, 3), (0.75, 2))), 0.49, 1),
        (Schedule(1, shape="step", points=((0.5, 3), (0.75, 2))), 0.5, 3),
        (Schedule(1, shape="step", points=((0.5, 3), (0.75, 2))), 0.74, 3),
        (Schedule(1, shape="step", points=((0.5, 3), (0.75, 2))), 0.9, 2),
        (Ramp(start=1, final=3, begin=0.5, end=0.75), 0.25, 1),
        (Ramp(start=1, final=3, begin=0.5, end=0.75), 0.625, 2),
        (Ramp(start=1, final=3, begin=0.5, end=0.75), 0.9, 3),
        (Ramp(start=0, final=10, integer=True), 0.27, 3),
    ],
)
def test_known_values(schedule, at, value):
    assert schedule.at(at) == pytest.approx(value, rel=1e-5)


@given(positive, positive, shapes, st.integers(2, 200))
def test_ends_are_exact_and_the_way_between_is_monotone(start, final, shape, updates):
    values = [Schedule(start, final, shape).at(progress(i, updates)) for i in range(updates)]
    assert (values[0], values[-1]) == (start, final)
    assert values == sorted(values, reverse=final < start)


@given(positive, st.floats(0, 1), st.floats(0, 1))
def test_decay_falls_and_keeps_its_floor(start, decay, floor_share):
    schedule = Schedule(start, decay=decay, floor=start * floor_share)
    values = [schedule.at(i / 20) for i in range(21)]
    assert values[0] == start
    assert all(a >= b >= schedule.floor for a, b in pairwise(values))


def test_a_single_update_uses_the_start():
    assert progress(0, 1) == 0


@pytest.mark.parametrize(
    ("settings", "named"),
    [
        ({"schedule.value_clip_final": 0}, ["value_clip_shape", "value_clip_final"]),
        (
            {"schedule.policy_lr_final": 0, "schedule.policy_lr_decay": 0.5},
            ["policy_lr_final", "policy_lr_decay"],
        ),
        (
            {"ppo.entropy_coef": 0.001, "schedule.entropy_coef_decay": 0.5},
            ["ppo.entropy_coef", "entropy_coef_floor"],
        ),
        (
            {"ppo.value_clip": None, "schedule.value_clip_final": 1},
            ["ppo.value_clip", "value_clip_final"],
        ),
        (
            {"schedule.value_lr_points": [[1, 0]], "schedule.value_lr_warmup": 0.1},
            ["value_lr_points", "value_lr_warmup"],
        ),
        ({"schedule.gamma_final": 1.1}, ["gamma_final", "from 0 to 1"]),
        ({"schedule": {"policy_lr_target_kl": 1, "policy_lr_final": 0}}, ["target_kl", "final"]),
        ({"schedule.policy_lr_target_kl": 1, "ppo.policy_lr": 1}, ["policy_lr_ceiling"]),
        ({"schedule": {"value_lr_shape": "step", "value_lr_final": 0}}, ["value_lr_points"]),
        ({"schedule.value_lr_points": [[0.5, 1], [0.5, 2]]}, ["value_lr_points", "rising"]),
        (
            {"schedule.value_lr_shape": "cosine", "schedule.value_lr_decay": 0.1},
            ["value_lr_shape", "value_lr_decay"],
        ),
        (
            {"env.curriculum.length": {"start": 1, "final": 2, "begin": 1}},
            ["length.begin", "length.end"],
        ),
    ],
)
def test_contradictions_name_their_keys(settings, named):
    with pytest.raises(InputError) as error:
        config_of(settings)
    assert all(key in str(error.value) for key in named)


def test_a_shape_with_nothing_to_shape_earns_a_remark():
    (remark,) = config_of({"schedule.policy_lr_shape": "cosine"}).remarks()
    assert "does nothing without schedule.policy_lr_final" in remark
    assert not config_of(
        {"schedule": {"policy_lr_shape": "cosine", "policy_lr_final": 0}}
    ).remarks()

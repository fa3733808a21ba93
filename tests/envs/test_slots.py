from enum import IntEnum

import gymnasium
import pytest

from ppo_anneal.envs.interface import Interface
from ppo_anneal.envs.tasks.slots import HEAD_SIZES, SyntheticSlotsEnv

Op = IntEnum("Op", "WAIT GERMINATE SET_ALPHA_TARGET PRUNE ADVANCE FOSSILIZE", start=0)
TABLE = {
    Op.WAIT: set(),
    Op.GERMINATE: {"slot", "blueprint", "style", "tempo", "alpha_target"},
    Op.SET_ALPHA_TARGET: {"slot", "style", "alpha_target", "alpha_speed", "alpha_curve"},
    Op.PRUNE: {"slot", "alpha_speed", "alpha_curve"},
    Op.ADVANCE: {"slot"},
    Op.FOSSILIZE: {"slot"},
}
GROWN = [(Op.GERMINATE, {"slot": slot, "blueprint": 4 * slot + 1}) for slot in range(3)]
BLENDED = [*GROWN, *((Op.ADVANCE, {"slot": slot}) for slot in range(3)), *[(Op.WAIT, {})] * 5]
BEFORE = {Op.WAIT: BLENDED, Op.GERMINATE: [], Op.ADVANCE: GROWN}


def episode_return(op, choices):
    env = SyntheticSlotsEnv()
    env.reset(seed=3)
    script = [*BEFORE.get(op, BLENDED), (op, choices)]
    if op == Op.SET_ALPHA_TARGET:  # a target that alpha has already reached leaves nothing to do
        script[-1] = (op, {"alpha_target": 2} | choices)
    if op == Op.GERMINATE:
        script.append((Op.ADVANCE, {"slot": choices.get("slot", 0)}))
    script += [(Op.WAIT, {})] * (40 - len(script))
    return sum(
        env.step(dict.fromkeys(HEAD_SIZES, 0) | {"op": own} | more)[1] for own, more in script
    )


@pytest.mark.parametrize("op", Op, ids=lambda op: op.name)
def test_an_operation_is_affected_by_the_heads_in_its_row_and_no_others(op):
    matter = {
        head
        for head, size in HEAD_SIZES.items()
        if head != "op" and len({episode_return(op, {head: choice}) for choice in range(size)}) > 1
    }
    assert matter == TABLE[op]
    heads = Interface.of(gymnasium.make("ppo_anneal/SyntheticSlots-v0")).heads
    assert [head.size for head in heads.all] == [6, 3, 13, 4, 3, 3, 4, 5]
    assert {
        head.name for head, used in zip(heads.all, heads.used_by_operation[op], strict=True) if used
    } == {
        "op",
        *TABLE[op],
    }

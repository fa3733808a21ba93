"""A synthetic task for factored actions. It models no real system.

A controller grows modules in three slots, blends them in, keeps or prunes them, and pays rent.
Each slot has a hidden need that only a noisy cue reveals, and some modules are hidden duds.
"""

from dataclasses import dataclass
from enum import IntEnum
from functools import cache
from typing import Any, ClassVar

import gymnasium
import numpy as np
from gymnasium import spaces

Op = IntEnum("Op", "WAIT GERMINATE SET_ALPHA_TARGET PRUNE ADVANCE FOSSILIZE", start=0)
Stage = IntEnum("Stage", "EMPTY GROWING BLENDING FADING FOSSIL", start=0)
WAIT, GERMINATE, SET_ALPHA_TARGET, PRUNE, ADVANCE, FOSSILIZE = Op  # quicker than `Op.WAIT`
EMPTY, GROWING, BLENDING, FADING, FOSSIL = Stage

SLOTS, NEEDS, EPISODE_STEPS = 3, 4, 40
HEAD_SIZES = {
    "op": len(Op),
    "slot": SLOTS,
    "blueprint": 13,  # serves the need `blueprint % 4`, with the size `blueprint // 4`
    "style": NEEDS,  # suits the need of the same number
    "tempo": 3,
    "alpha_target": 3,
    "alpha_speed": 4,
    "alpha_curve": 5,
}
CAPACITY, RENT = (0.6, 0.9, 1.1, 1.3), (0.01, 0.03, 0.08, 0.16)  # by size
GROWTH, CEILING = (0.5, 0.25, 0.125), (0.6, 0.85, 1.0)  # by tempo: fast growth stops early
ALPHAS = (0.4, 0.7, 1.0)
BLEND_STEPS = (2, 3, 5, 8)
BLEND_POWERS = (1.0, 0.5, 0.75, 1.5, 2.5)
CUE_TRUTH, DUD_RISK, CROWDING, SHOCK, FOSSIL_RENT = 0.7, 0.2, 0.1, 0.5, 0.25


@dataclass(slots=True)
class Slot:
    need: int
    stage: Stage = EMPTY
    blueprint: int = 0
    style: int = 0
    tempo: int = 0
    dud: bool = False
    maturity: float = 0.0
    worth: float = 0.0  # what it would earn at full alpha
    alpha: float = 0.0
    target: float = 0.0
    path: tuple[float, ...] = ()  # the alphas of the coming steps

    def blend(self, target: float, speed: int, curve: int) -> None:
        steps, power = BLEND_STEPS[speed], BLEND_POWERS[curve]
        gap = target - self.alpha
        self.target = target
        self.path = tuple(self.alpha + gap * ((i + 1) / steps) ** power for i in range(steps))

    def appraise(self) -> None:
        fit = 1.0 if self.blueprint % NEEDS == self.need else 0.4
        fit *= 1.0 if self.style == self.need else 0.7
        self.worth = self.maturity * CAPACITY[self.blueprint // NEEDS] * (-0.3 if self.dud else fit)

    def tick(self) -> float:
        """Let one step pass, and return what the slot earned in it."""
        if self.stage == EMPTY:
            return 0.0
        if self.stage == GROWING:
            self.maturity = min(self.maturity + GROWTH[self.tempo], CEILING[self.tempo])
            self.appraise()
        before = self.alpha
        if self.path:
            self.alpha, self.path = self.path[0], self.path[1:]
        rent = RENT[self.blueprint // NEEDS] * (FOSSIL_RENT if self.stage == FOSSIL else 1)
        gain = self.alpha * self.worth - CROWDING * self.alpha**2
        if self.stage == FADING and not self.path:
            self.stage, self.maturity, self.worth, self.blueprint = EMPTY, 0.0, 0.0, 0
        return gain - rent - SHOCK * (self.alpha - before) ** 2


ELIGIBLE: dict[int, tuple[Stage, ...]] = {
    WAIT: tuple(Stage),
    GERMINATE: (EMPTY,),
    SET_ALPHA_TARGET: (BLENDING,),
    PRUNE: (GROWING, BLENDING),
    ADVANCE: (GROWING,),
    FOSSILIZE: (BLENDING,),
}
STAGES = len(Stage)
SLOT_FEATURES = STAGES + NEEDS + 5
FLAGS = [  # a slot's stage and its cue, each one-hot
    [[float(i in (stage, STAGES + cue)) for i in range(STAGES + NEEDS)] for cue in range(NEEDS)]
    for stage in Stage
]


@cache
def _masks(*slots: tuple[Stage, bool]) -> tuple[np.ndarray, np.ndarray]:
    """What is legal, by [op] and by [op, slot], given each slot's stage and whether it moves."""
    legal = np.array([[stage in ELIGIBLE[op] for stage, _ in slots] for op in Op])
    legal[FOSSILIZE] &= [not is_moving for _, is_moving in slots]
    return np.logical_or.reduce(legal, axis=1), legal


class SyntheticSlotsEnv(gymnasium.Env):
    operation_head = "op"
    heads_used: ClassVar[dict[int, tuple[str, ...]]] = {
        WAIT: (),
        GERMINATE: ("slot", "blueprint", "style", "tempo", "alpha_target"),
        SET_ALPHA_TARGET: ("slot", "style", "alpha_target", "alpha_speed", "alpha_curve"),
        PRUNE: ("slot", "alpha_speed", "alpha_curve"),
        ADVANCE: ("slot",),
        FOSSILIZE: ("slot",),
    }

    def __init__(self) -> None:
        self.action_space = spaces.Dict([(k, spaces.Discrete(n)) for k, n in HEAD_SIZES.items()])
        self.observation_space = spaces.Box(-2.0, 2.0, (SLOTS * SLOT_FEATURES + 1,))

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, dict]:
        super().reset(seed=seed)
        self.slots = [Slot(need) for need in self.np_random.integers(NEEDS, size=SLOTS).tolist()]
        self._luck = self.np_random.random((EPISODE_STEPS + 1, SLOTS, 4)).tolist()
        self._step = 0
        return self._observe()

    def step(self, action: dict[str, Any]) -> tuple[np.ndarray, float, bool, bool, dict]:
        op, index = int(action["op"]), int(action["slot"])
        slot = self.slots[index]
        if not self._legal[op, index]:
            raise ValueError(f"{Op(op).name} is not legal on a slot that is {slot.stage.name}")
        if op == GERMINATE:
            slot.stage, slot.target = GROWING, ALPHAS[action["alpha_target"]]
            slot.blueprint, slot.style = int(action["blueprint"]), int(action["style"])
            slot.tempo = int(action["tempo"])
            slot.dud = self._luck[self._step][index][3] < DUD_RISK
        elif op == ADVANCE:
            slot.stage = BLENDING
            slot.blend(slot.target, speed=2, curve=0)
        elif op == SET_ALPHA_TARGET:
            slot.style = int(action["style"])
            slot.appraise()
            slot.blend(ALPHAS[action["alpha_target"]], action["alpha_speed"], action["alpha_curve"])
        elif op == PRUNE:
            slot.stage = FADING
            slot.blend(0.0, action["alpha_speed"], action["alpha_curve"])
        elif op == FOSSILIZE:
            slot.stage = FOSSIL
        reward = sum(map(Slot.tick, self.slots))
        self._step += 1
        observation, info = self._observe()
        return observation, reward, self._step == EPISODE_STEPS, False, info

    def _observe(self) -> tuple[np.ndarray, dict[str, Any]]:
        features, states = [self._step / EPISODE_STEPS], []
        for slot, (truth, guess, noise, _) in zip(self.slots, self._luck[self._step], strict=True):
            cue = slot.need if truth < CUE_TRUTH else int(guess * NEEDS)
            reading = slot.worth + 0.4 * (noise - 0.5)
            size = slot.blueprint // NEEDS / 3
            features += FLAGS[slot.stage][cue]
            features += slot.maturity, slot.alpha, slot.target, size, reading
            states.append((slot.stage, bool(slot.path)))
        legal_ops, self._legal = _masks(*states)
        mask = {"op": legal_ops.copy(), "slot": self._legal.copy()}
        return np.array(features, np.float32), {"action_mask": mask}

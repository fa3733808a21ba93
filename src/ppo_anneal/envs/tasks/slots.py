"""A synthetic task for factored actions. It models no real system.

A controller grows modules in three slots, blends them in, keeps or prunes them, and pays rent.
Each slot has a hidden need that only a noisy cue reveals, and some modules are hidden duds.
"""

from typing import Any, ClassVar

import numpy as np
from gymnasium import spaces
from numpy import ndarray as Array
from numpy.random import Generator

from ppo_anneal.envs.compiled_env import CompiledEnv

WAIT, GERMINATE, SET_ALPHA_TARGET, PRUNE, ADVANCE, FOSSILIZE = range(OPERATIONS := 6)
EMPTY, GROWING, BLENDING, FADING, FOSSIL = range(STAGES := 5)

SLOTS, NEEDS, EPISODE_STEPS = 3, 4, 40
HEAD_SIZES = {
    "op": OPERATIONS,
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
SLOT_FEATURES = STAGES + NEEDS + 5

# `worth` is what a module would earn at full alpha. A blend takes alpha from `blend_from` to
# `target` in `blend_steps`, of which `blended` have passed.
SLOT = np.dtype(
    [(name, int) for name in ("need", "stage", "blueprint", "style", "tempo", "dud")]
    + [(name, float) for name in ("maturity", "worth", "alpha", "target")]
    + [("blend_from", float), ("blend_power", float), ("blend_steps", int), ("blended", int)]
)
Slot = Any  # a record of SLOT


def is_legal(op: int, slot: Slot) -> bool:
    stage = slot["stage"]
    if op == GERMINATE:
        return stage == EMPTY
    if op == SET_ALPHA_TARGET:
        return stage == BLENDING
    if op == PRUNE:
        return stage in (GROWING, BLENDING)
    if op == ADVANCE:
        return stage == GROWING
    if op == FOSSILIZE:
        return stage == BLENDING and slot["blended"] == slot["blend_steps"]
    return True


def blend(slot: Slot, target: Any, speed: int, curve: int) -> None:
    slot["blend_from"], slot["target"], slot["blended"] = slot["alpha"], target, 0
    slot["blend_steps"], slot["blend_power"] = BLEND_STEPS[speed], BLEND_POWERS[curve]


def appraise(slot: Slot) -> None:
    fit = 1.0 if slot["blueprint"] % NEEDS == slot["need"] else 0.4
    fit *= 1.0 if slot["style"] == slot["need"] else 0.7
    capacity = CAPACITY[slot["blueprint"] // NEEDS]
    slot["worth"] = slot["maturity"] * capacity * (-0.3 if slot["dud"] else fit)


def tick(slot: Slot) -> float:
    """Let one step pass, and return what the slot earned in it."""
    if slot["stage"] == EMPTY:
        return 0.0
    if slot["stage"] == GROWING:
        slot["maturity"] = min(slot["maturity"] + GROWTH[slot["tempo"]], CEILING[slot["tempo"]])
        appraise(slot)
    before = slot["alpha"]
    if slot["blended"] < slot["blend_steps"]:
        slot["blended"] += 1
        share = (slot["blended"] / slot["blend_steps"]) ** slot["blend_power"]
        slot["alpha"] = slot["blend_from"] + (slot["target"] - slot["blend_from"]) * share
    rent = RENT[slot["blueprint"] // NEEDS] * (FOSSIL_RENT if slot["stage"] == FOSSIL else 1)
    gain = slot["alpha"] * slot["worth"] - CROWDING * slot["alpha"] ** 2
    if slot["stage"] == FADING and slot["blended"] == slot["blend_steps"]:
        slot["stage"], slot["maturity"], slot["worth"], slot["blueprint"] = EMPTY, 0.0, 0.0, 0
    return gain - rent - SHOCK * (slot["alpha"] - before) ** 2


class SyntheticSlotsEnv(CompiledEnv):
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
        self.slots, self.unused_slots = np.zeros((2, SLOTS), SLOT)
        self.luck = np.zeros((SLOTS, 4))  # this step's draws, for each slot
        self.steps = 0

    def begin(self, rng: Generator) -> None:
        for index in range(SLOTS):
            self.slots[index] = self.unused_slots[index]
            self.slots[index]["need"] = rng.integers(0, NEEDS)
        self.steps = 0
        self.draw_luck(rng)

    def draw_luck(self, rng: Generator) -> None:
        for index in range(SLOTS):
            for draw in range(4):
                self.luck[index, draw] = rng.random()

    def advance(self, action: Array, rng: Generator) -> tuple[float, bool]:
        op, index, blueprint, style, tempo, alpha_target, alpha_speed, alpha_curve = action
        slot = self.slots[index]
        if not is_legal(op, slot):
            raise ValueError("that operation is not legal on that slot")
        if op == GERMINATE:
            slot["stage"], slot["target"] = GROWING, ALPHAS[alpha_target]
            slot["blueprint"], slot["style"], slot["tempo"] = blueprint, style, tempo
            slot["dud"] = self.luck[index, 3] < DUD_RISK
        elif op == ADVANCE:
            slot["stage"] = BLENDING
            blend(slot, slot["target"], speed=2, curve=0)
        elif op == SET_ALPHA_TARGET:
            slot["style"] = style
            appraise(slot)
            blend(slot, ALPHAS[alpha_target], alpha_speed, alpha_curve)
        elif op == PRUNE:
            slot["stage"] = FADING
            blend(slot, 0.0, alpha_speed, alpha_curve)
        elif op == FOSSILIZE:
            slot["stage"] = FOSSIL
        reward = 0.0
        for index in range(SLOTS):
            reward += tick(self.slots[index])
        self.steps += 1
        self.draw_luck(rng)
        return reward, self.steps == EPISODE_STEPS

    def observe(self, out: Array) -> None:
        """The time, and for each slot its stage and its cue, both one-hot, and five numbers."""
        out[0] = self.steps / EPISODE_STEPS
        for index in range(SLOTS):
            slot, features = self.slots[index], out[1 + index * SLOT_FEATURES :]
            truth, guess, noise, _ = self.luck[index]
            cue = slot["need"] if truth < CUE_TRUTH else int(guess * NEEDS)
            features[slot["stage"]] = features[STAGES + cue] = 1
            numbers = features[STAGES + NEEDS :]
            numbers[0], numbers[1], numbers[2] = slot["maturity"], slot["alpha"], slot["target"]
            numbers[3] = slot["blueprint"] // NEEDS / 3
            numbers[4] = slot["worth"] + 0.4 * (noise - 0.5)

    def mask_actions(self, out: Array) -> None:
        for op in range(OPERATIONS):
            out[op, op] = False
            for index in range(SLOTS):
                legal = is_legal(op, self.slots[index])
                out[op, OPERATIONS + index] = legal
                out[op, op] |= legal

"""From a network's outputs to legal actions."""

import numpy as np

from ppo_anneal.envs.batch import CopyFault
from ppo_anneal.settings.heads import Head, Heads

# A policy output beyond this counts as divergence. Actions are kept within it meanwhile, so that
# an environment is never blamed for a learner's overflow.
LARGEST_OUTPUT = 1e6


def draw_choices(heads: Heads, generator: np.random.Generator, *shape: int) -> np.ndarray:
    """All the randomness that sampling needs, [*shape, outputs]."""
    draws = np.zeros((*shape, heads.outputs), np.float32)
    for head in heads.all:
        sample = generator.normal if head.continuous else generator.gumbel
        draws[..., head.centre] = sample(size=(*shape, head.size))
    return draws


def draw_action_noise(heads: Heads, generator: np.random.Generator, *shape: int) -> np.ndarray:
    """Unit noise on every logit and mean. The update replays it, so ratios start at 1."""
    noise = generator.standard_normal((*shape, heads.outputs), np.float32)
    for head in heads.all:
        noise[..., head.spread] = 0
    return noise


def choose(
    heads: Heads, outputs: np.ndarray, masks: np.ndarray | None, draws: np.ndarray | None
) -> tuple[np.ndarray, np.ndarray | None]:
    """Actions [copies, columns], and the mask that held for them. No `draws` means greedy."""
    outputs = _bounded(outputs)
    actions = np.zeros((len(outputs), heads.columns), np.float32)
    legal = None if masks is None else _legal_after_operation(heads, outputs, masks, draws, actions)
    for head in heads.all:
        if head.continuous:
            mean, std = outputs[:, head.centre], np.exp(outputs[:, head.spread].clip(max=20))
            noise = 0 if draws is None else std * draws[:, head.centre]
            actions[:, head.columns] = _bounded(mean + noise)
        else:
            own = None if legal is None else legal[:, head.outputs]
            actions[:, head.columns.start] = _pick(head, outputs, own, draws)
    return actions, legal


def _bounded(values: np.ndarray) -> np.ndarray:
    return np.fmax(np.fmin(values, LARGEST_OUTPUT), -LARGEST_OUTPUT)  # these also replace NaN


def _pick(
    head: Head, outputs: np.ndarray, legal: np.ndarray | None, draws: np.ndarray | None
) -> np.ndarray:
    """The largest of logits plus Gumbel noise is a sample from their softmax."""
    scores = outputs[:, head.outputs] + (0 if draws is None else draws[:, head.outputs])
    return (scores if legal is None else np.where(legal, scores, -np.inf)).argmax(1)


def _legal_after_operation(
    heads: Heads,
    outputs: np.ndarray,
    masks: np.ndarray,
    draws: np.ndarray | None,
    actions: np.ndarray,
) -> np.ndarray:
    """Each copy's row of `masks`: that of the operation which it is going to choose."""
    if heads.operation is None:
        legal = masks[:, 0].copy()
    else:
        head = heads.all[heads.operation]
        operations = masks[:, :, head.outputs].diagonal(axis1=1, axis2=2)
        actions[:, head.columns.start] = chosen = _pick(head, outputs, operations, draws)
        legal = masks[np.arange(len(masks)), chosen]
        legal[:, head.outputs] = operations
    starts = [head.outputs.start for head in heads.all]
    empty = ~np.logical_or.reduceat(legal, starts, axis=1)
    if empty.any():
        for copy, index in np.argwhere(empty & heads.used(actions)).tolist():
            name = heads.all[index].name
            raise CopyFault(copy, f"the mask leaves no legal action on the head {name!r}")
        # A head that is not in use may have no legal choice. Any will do.
        legal |= np.repeat(empty, np.diff([*starts, heads.outputs]), axis=1)
    return legal

"""Read legal-action masks in the forms that environments give them."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from gymnasium import spaces

from ppo_anneal.envs.actions import ActionCodec, head_name
from ppo_anneal.envs.spaces import Path
from ppo_anneal.errors import InputError


class MaskReader:
    """A mask is one flat array over all choices, or is nested like the action space.

    Any array in it may have one row per operation. A part that is left out is all legal.
    """

    def __init__(self, codec: ActionCodec) -> None:
        # For every part of the action space, at any depth: the outputs that are its choices.
        choices: dict[Path, list[int]] = {}
        self._bit_shapes: dict[Path, tuple[int, ...]] = {}  # of the MultiBinary parts
        outputs = range(codec.heads.outputs)
        for leaf in codec.leaves:
            logits = [
                i for head in leaf.heads if not head.continuous for i in outputs[head.outputs]
            ]
            for depth in range(len(leaf.path) + 1):
                choices.setdefault(leaf.path[:depth], []).extend(logits)
            if len(leaf.heads) > 1 or leaf.heads[0].name != head_name(leaf.path):
                for index, head in zip(np.ndindex(leaf.space.shape), leaf.heads, strict=True):
                    for depth in range(1, len(index) + 1):
                        path = (*leaf.path, *index[:depth])
                        choices.setdefault(path, []).extend(outputs[head.outputs])
            if isinstance(leaf.space, spaces.MultiBinary):
                self._bit_shapes[leaf.path] = leaf.space.shape
        self._choices = {path: np.array(logits, int) for path, logits in choices.items()}
        self.logits = self._choices[()]  # the outputs that a flat mask covers
        self._slices = {  # the usual masks, whose shape and place are known in advance
            (path, shape): slice(logits[0], logits[-1] + 1)
            for path, logits in choices.items()
            if logits and logits[-1] - logits[0] + 1 == len(logits) and path not in self._bit_shapes
            for shape in ((len(logits),), (codec.heads.mask_shape[0], len(logits)))
        }

    def read(self, mask: Any, out: np.ndarray, path: Path = ()) -> None:
        """Write into `out`, [operations, outputs], which starts as all True."""
        if type(mask) is np.ndarray and mask.dtype.kind == "b":
            place = self._slices.get((path, mask.shape))
            if place:
                out[:, place] = mask
                return
        if path not in self._choices:
            raise InputError(
                f"the action mask names {head_name(path)}, which is no part of the action"
            )
        if mask is None:
            return
        if isinstance(mask, Mapping):
            for key, part in mask.items():
                self.read(part, out, (*path, key))
        elif (*path, 0) in self._choices and _has_parts(mask):
            for index, part in enumerate(mask):
                self.read(part, out, (*path, index))
        else:
            choices, rows = self._choices[path], np.asarray(mask)
            if rows.shape == self._bit_shapes.get(path):
                # Gymnasium's own form: a bit must be 0, must be 1, or with 2 is free.
                rows = np.stack([rows != 1, rows != 0], axis=-1).ravel()
            if rows.shape not in (choices.shape, (len(out), len(choices))):
                raise InputError(
                    f"the action mask for {head_name(path)} has shape {rows.shape}, not"
                    f" {choices.shape}: one entry per choice, or one such row per operation"
                )
            if rows.dtype.kind != "b" and not (rows >= 0).all():
                raise InputError(
                    f"the action mask for {head_name(path)} holds {rows.min()}: give 1 for a legal"
                    " action and 0 for an illegal one"
                )
            out[:, choices] = rows


def _has_parts(mask: Any) -> bool:
    return isinstance(mask, tuple | list) and not all(map(np.isscalar, mask))


def no_legal_action(head: str) -> str:
    return f"the mask leaves no legal action on the head {head!r}"


def random_action(
    codec: ActionCodec, mask: np.ndarray, generator: np.random.Generator
) -> np.ndarray:
    """Draw a flat action, uniform over the legal choices and within any bounds of a Box."""
    heads, bounded = codec.heads, codec.bounded
    action = generator.normal(size=heads.columns)
    uniform = generator.uniform(codec.low[bounded], codec.high[bounded]) - codec.offset[bounded]
    action[bounded] = uniform / np.where(codec.scale, codec.scale, 1)[bounded]
    priorities, operation = generator.random(heads.outputs) + 1, 0
    for index in sorted(range(len(heads.all)), key=lambda index: index != heads.operation):
        head, chooses = heads.all[index], index == heads.operation
        if not head.continuous:
            legal = mask[:, head.outputs].diagonal() if chooses else mask[operation, head.outputs]
            if not legal.any() and heads.used_by_operation[operation, index]:
                raise InputError(no_legal_action(head.name))
            action[head.columns] = choice = (priorities[head.outputs] * legal).argmax()
            operation = int(choice) if chooses else operation
    return action.astype(np.float32)

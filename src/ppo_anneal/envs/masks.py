"""Read legal-action masks in the forms that environments give them."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from ppo_anneal.envs.actions import ActionCodec, Path, head_name
from ppo_anneal.settings.errors import InputError


class MaskReader:
    """A mask is one flat array over all choices, or is nested like the action space.

    Any array in it may have one row per operation. A part that is left out is all legal.
    """

    def __init__(self, codec: ActionCodec) -> None:
        # For every part of the action space, at any depth: the outputs that are its choices.
        choices: dict[Path, list[int]] = {}
        for leaf in codec.leaves:
            outputs = range(codec.heads.outputs)
            own = [i for head in leaf.heads if not head.continuous for i in outputs[head.outputs]]
            for depth in range(len(leaf.path) + 1):
                choices.setdefault(leaf.path[:depth], []).extend(own)
            if len(leaf.heads) > 1 or leaf.heads[0].name != head_name(leaf.path):
                for index, head in zip(np.ndindex(leaf.space.shape), leaf.heads, strict=True):
                    for depth in range(1, len(index) + 1):
                        path = (*leaf.path, *index[:depth])
                        choices.setdefault(path, []).extend(outputs[head.outputs])
        self._choices = {path: np.array(outputs, int) for path, outputs in choices.items()}

    def read(self, mask: Any, out: np.ndarray, path: Path = ()) -> None:
        """Write into `out`, [operations, outputs], which starts as all True."""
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
            if rows.shape not in (choices.shape, (len(out), len(choices))):
                raise InputError(
                    f"the action mask for {head_name(path)} has shape {rows.shape}, not"
                    f" {choices.shape}: one entry per choice, or one such row per operation"
                )
            out[:, choices] = rows


def _has_parts(mask: Any) -> bool:
    return isinstance(mask, tuple | list) and not all(map(np.isscalar, mask))

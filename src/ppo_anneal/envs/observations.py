"""Flatten observations as Gymnasium does, but refuse any that does not fit its space."""

from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces

from ppo_anneal.envs.spaces import Path, leaves, part_name
from ppo_anneal.errors import InputError

INTEGERS = (int, np.int64, np.int32)
MOST_CODES = 1024  # a table of one-hot codes grows with the square of their number


class Part(NamedTuple):
    path: Path
    space: Any
    columns: slice  # its place in a flat observation

    @property
    def is_picture(self) -> bool:
        box = isinstance(self.space, spaces.Box)
        return box and self.space.dtype == np.uint8 and len(self.space.shape) >= 2


class ObservationCodec:
    def __init__(self, space: spaces.Space) -> None:
        self.space = space
        self.parts: list[Part] = []
        self.features = 0
        for path, part in leaves(space):
            start, self.features = self.features, self.features + _flat_size(path, space, part)
            self.parts.append(Part(path, part, slice(start, self.features)))
        if not self.features:
            raise InputError(f"the observation space {space} is empty")
        self._vector_shape = (self.features,) if isinstance(space, spaces.Box) else None
        self._usual_parts = [_usual_form(part) for part in self.parts]

    def write(self, observation: Any, row: np.ndarray) -> None:
        """Copy one observation into `row`. An environment may hand out the same array again."""
        if type(observation) is np.ndarray and observation.shape == self._vector_shape:
            row[:] = observation
            return
        for part, shape, choices, columns in self._usual_parts:
            value = observation
            try:
                for key in part.path:
                    value = value[key]
            except (KeyError, IndexError, TypeError):
                raise InputError(
                    f"{part_name('its observation', part.path)} is missing: return every part of"
                    f" observation_space, not {observation!r:.80}"
                ) from None
            kind = type(value)
            if kind is np.ndarray and value.shape == shape and value.dtype.kind in "fiub":
                row[columns] = value if value.ndim < 2 else value.ravel()
                continue
            if kind in INTEGERS and (code := choices.get(value)) is not None:
                row[columns] = code
                continue
            try:
                _write_part(part.space, value, row[columns])
            except (ValueError, TypeError, KeyError, IndexError) as error:
                raise InputError(
                    f"{part_name('its observation', part.path)} does not fit {part.space!r:.80}:"
                    f" {error}. Correct the observation, or observation_space"
                ) from None

    def flatten(self, observation: Any) -> np.ndarray:
        row = np.zeros(self.features, np.float32)
        self.write(observation, row)
        return row

    def name_of(self, column: int) -> str:
        part = next(part for part in self.parts if column < part.columns.stop)
        return f"{part_name('observation', part.path)}[{column - part.columns.start}]"


def _usual_form(part: Part) -> tuple[Part, Any, dict[int, np.ndarray], slice]:
    """Prepare what `write` can copy unchecked: a Box's shape, or a Discrete's one-hot codes."""
    space, choices = part.space, {}
    if isinstance(space, spaces.Discrete) and space.n <= MOST_CODES:
        choices = dict(enumerate(np.eye(space.n, dtype=np.float32), int(space.start)))
    return part, space.shape if isinstance(space, spaces.Box) else None, choices, part.columns


def _flat_size(path: Path, whole: spaces.Space, part: spaces.Space) -> int:
    try:
        return spaces.flatdim(part)
    except (ValueError, NotImplementedError):
        pass
    remedy = "Turn it into numbers with a wrapper under env.wrappers"
    if path and isinstance(whole, spaces.Dict):
        kept = ", ".join(str(key) for key in whole.spaces if key != path[0])
        remedy = (
            "Leave it out with env.wrappers: [{name: 'gymnasium.wrappers:FilterObservation',"
            f" kwargs: {{filter_keys: [{kept}]}}}}]"
        )
    if type(part).__name__ == "MissionSpace":
        remedy += ", or keep only the picture with [minigrid.wrappers:ImgObsWrapper]"
    raise InputError(
        f"{part_name('its observation', path)} is a {type(part).__name__}, which Gymnasium cannot"
        f" flatten to a vector. {remedy}"
    )


def _write_part(space: spaces.Space, value: Any, out: np.ndarray) -> None:
    if value is None:
        raise ValueError("it is None")
    if isinstance(space, spaces.Box):
        out[:] = _entries(value, space.shape)
    elif isinstance(space, spaces.Discrete):
        choice = float(_entries(value, ())[0]) - int(space.start)
        if not (0 <= choice < space.n and choice.is_integer()):
            raise ValueError(f"it is {value}")
        out[:] = 0
        out[int(choice)] = 1
    elif isinstance(space, spaces.MultiDiscrete | spaces.MultiBinary):
        values, sizes = _entries(value, space.shape), np.ravel(getattr(space, "nvec", 2))
        choices = values.astype(np.float64) - np.ravel(getattr(space, "start", 0))
        if not ((choices >= 0) & (choices < sizes) & (choices % 1 == 0)).all():
            raise ValueError(f"it is {np.asarray(value).tolist()}")
        if isinstance(space, spaces.MultiBinary):
            out[:] = choices
        else:
            out[:] = 0
            out[np.cumsum(sizes) - sizes + choices.astype(int)] = 1
    else:
        out[:] = spaces.flatten(space, value)


def _entries(value: Any, shape: tuple[int, ...]) -> np.ndarray:
    """Flatten a value. Another shape is accepted only if it leaves no doubt of the order."""
    array = np.asarray(value)
    if array.dtype.kind not in "biuf":
        array = array.astype(np.float64)
    if array.shape != shape:
        given, wanted = ([size for size in each if size != 1] for each in (array.shape, shape))
        in_order = given == wanted or min(len(given), len(wanted)) <= 1
        if array.size != np.prod(shape) or not in_order:
            raise ValueError(f"its shape is {array.shape}, not {shape}")
    return array.reshape(-1)

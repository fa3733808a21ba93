"""Gymnasium spaces as plain data, so that a checkpoint can hold them without pickling."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from gymnasium import spaces
from gymnasium.vector.utils import concatenate, create_empty_array

Path = tuple[Any, ...]  # the keys and indices that lead to a part of a space


def leaves(space: spaces.Space, path: Path = ()) -> Iterator[tuple[Path, spaces.Space]]:
    """Yield the parts inside every Dict and Tuple, in the order that Gymnasium flattens them."""
    if isinstance(space, spaces.Dict | spaces.Tuple):
        parts = space.items() if isinstance(space, spaces.Dict) else enumerate(space)
        for key, part in parts:
            yield from leaves(part, (*path, key))
    else:
        yield path, space


def nest_like(
    space: spaces.Space, parts: Iterator[Any], dict_of: Any = dict, tuple_of: Any = tuple
) -> Any:
    """Undo `leaves`: take the next items of `parts`, and nest them like `space`."""
    if isinstance(space, spaces.Dict):
        return dict_of([(key, nest_like(space[key], parts, dict_of, tuple_of)) for key in space])
    if isinstance(space, spaces.Tuple):
        return tuple_of([nest_like(part, parts, dict_of, tuple_of) for part in space])
    return next(parts)


def ones_like(space: spaces.Space) -> Any:
    return nest_like(space, (np.ones(part.shape or ()) for _, part in leaves(space)))


def part_at(value: Any, path: Path) -> Any:
    for key in path:
        value = value[key]
    return value


def part_name(whole: str, path: Path) -> str:
    """Name a part, such as `observation['goal'][0]`."""
    return whole + "".join(f"[{key!r}]" for key in path)


def describe(space: spaces.Space, bounds: bool) -> dict[str, Any]:
    """Turn a space into plain data. Without `bounds`, a Box keeps only its shape and type."""
    kind = {"dtype": str(space.dtype)}
    match space:
        case spaces.Box():
            limits = {"low": space.low.tolist(), "high": space.high.tolist()} if bounds else {}
            return {"kind": "Box", "shape": list(space.shape), **limits, **kind}
        case spaces.Discrete():
            return {"kind": "Discrete", "n": int(space.n), "start": int(space.start), **kind}
        case spaces.MultiDiscrete():
            sizes = {"nvec": space.nvec.tolist(), "start": space.start.tolist()}
            return {"kind": "MultiDiscrete", **sizes, **kind}
        case spaces.MultiBinary():
            return {"kind": "MultiBinary", "n": list(space.shape)}
        case spaces.Text():
            charset = "".join(space.character_list)
            return {"kind": "Text", "max_length": space.max_length, "charset": charset}
        case spaces.Dict():
            parts = [[key, describe(part, bounds)] for key, part in space.items()]
            return {"kind": "Dict", "parts": parts}
        case spaces.Tuple() | spaces.OneOf():
            name = "Tuple" if isinstance(space, spaces.Tuple) else "OneOf"
            return {"kind": name, "parts": [describe(part, bounds) for part in space.spaces]}
    return {"kind": "Custom", "size": spaces.flatdim(space)}


def rebuild(description: dict[str, Any]) -> spaces.Space:
    """Undo `describe`. A custom space comes back as the Box that it flattens to."""
    fields = dict(description)
    match fields.pop("kind"):
        case "Box":
            shape, dtype = tuple(fields["shape"]), np.dtype(fields["dtype"]).type
            low, high = (np.full(shape, fields.get(end, 0), dtype) for end in ("low", "high"))
            return spaces.Box(low, high if "high" in fields else np.ones_like(low), shape, dtype)
        case "Discrete":
            return spaces.Discrete(**fields)
        case "MultiDiscrete":
            return spaces.MultiDiscrete(**fields)
        case "MultiBinary":
            return spaces.MultiBinary(**fields)
        case "Text":
            return spaces.Text(**fields)
        case "Dict":
            return spaces.Dict([(key, rebuild(part)) for key, part in fields["parts"]])
        case "Tuple":
            return spaces.Tuple(map(rebuild, fields["parts"]))
        case "OneOf":
            return spaces.OneOf(map(rebuild, fields["parts"]))
    return spaces.Box(-np.inf, np.inf, (fields["size"],))


def differences(stored: Any, wanted: Any, where: str) -> Iterator[str]:
    """Yield each difference of two descriptions, as "<where> is <stored>, not <wanted>"."""
    if stored == wanted:
        return
    if not (isinstance(stored, dict) and isinstance(wanted, dict)):
        yield f"{where} is {str(stored)[:80]}, not {str(wanted)[:80]}"
    elif stored["kind"] != wanted["kind"]:
        yield f"{where} is a {stored['kind']}, not a {wanted['kind']}"
    elif "parts" in stored:
        ours, theirs = (
            dict(each["parts"] if each["kind"] == "Dict" else enumerate(each["parts"]))
            for each in (stored, wanted)
        )
        if list(ours) != list(theirs):
            yield f"{where} has the parts {list(ours)}, not {list(theirs)}"
        for key in (key for key in ours if key in theirs):
            yield from differences(ours[key], theirs[key], f"{where}[{key!r}]")
    else:
        for field in stored:
            name = f"{field} bound" if field in ("low", "high") else field
            yield from differences(stored[field], wanted.get(field), f"the {name} of {where}")


def is_custom(description: Any) -> bool:
    if isinstance(description, dict):
        return description["kind"] == "Custom" or is_custom(description.get("parts"))
    return isinstance(description, list) and any(map(is_custom, description))


def batch_of(space: spaces.Space, members: list[Any]) -> Any:
    """Batch members of a space as a vector environment takes them."""
    out: Any = create_empty_array(space, len(members))
    return concatenate(space, members, out)

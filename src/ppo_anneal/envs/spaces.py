"""Gymnasium spaces as plain data, so that a checkpoint can hold them without pickling."""

from typing import Any

import numpy as np
from gymnasium import spaces


def describe(space: spaces.Space, bounds: bool) -> dict[str, Any]:
    """Without `bounds`, a Box keeps only the shape and type that flattening needs."""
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
    """The inverse of `describe`. A custom space comes back as the Box that it flattens to."""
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


def is_custom(description: Any) -> bool:
    if isinstance(description, dict):
        return description["kind"] == "Custom" or is_custom(description.get("parts"))
    return isinstance(description, list) and any(map(is_custom, description))

"""The checkpoint format: one run, as arrays and plain data. See docs/reliability.md."""

import json
import os
import zipfile
from pathlib import Path
from typing import Any

import numpy as np
from gymnasium import spaces

from ppo_anneal.envs.spaces import leaves, rebuild
from ppo_anneal.errors import InputError
from ppo_anneal.ppo import torch_file

FORMAT, VERSION = "ppo-anneal", 3
REQUIRED = ("settings", "interface", "seed", "position", "diverged", "weights", "normalizers")
AS_JSON = ("settings", "interface", "diverged")

Checkpoint = dict[str, Any]


def encode(checkpoint: Checkpoint) -> bytes:
    text = {key: json.dumps(checkpoint[key]) for key in AS_JSON}
    return torch_file.save({"format": FORMAT, "version": VERSION, **checkpoint, **text})


def decode(data: bytes, source: str) -> Checkpoint:
    """Read a checkpoint of any format as the current one. `source` names it in messages."""
    try:
        content = torch_file.load(data)
    except (zipfile.BadZipFile, EOFError):
        raise InputError(f"{source} is truncated, damaged or not a ppo-anneal checkpoint") from None
    except Exception:
        raise InputError(f"{source} is damaged, or not a ppo-anneal checkpoint") from None
    if not isinstance(content, dict) or content.get("format") != FORMAT:
        raise InputError(f"{source} is not a ppo-anneal checkpoint")
    if content.get("version") not in range(1, VERSION + 1):
        raise InputError(
            f"{source} has checkpoint format {content.get('version')}, which is newer than the"
            f" {VERSION} that this ppo-anneal reads: upgrade ppo-anneal"
        )
    if missing := [key for key in REQUIRED if key not in content]:
        raise InputError(f"{source} is damaged: it lacks {', '.join(missing)}")
    checkpoint = {**content, **{key: json.loads(content[key]) for key in AS_JSON}, "source": source}
    for version in range(content["version"], VERSION):
        MIGRATIONS[version](checkpoint)
    return checkpoint | {"version": VERSION}


def _from_format_1(checkpoint: Checkpoint) -> None:
    """Format 1 scaled no action, read no mask from an observation, and had no encoder."""
    checkpoint["interface"] |= {"scaled_actions": [], "observes_mask": False}
    checkpoint["settings"]["env"]["scale_actions"] = False
    checkpoint["buffers"] = {}


def _from_format_2(checkpoint: Checkpoint) -> None:
    """In format 2, variances counted as at least 1e-8, and `cnn` left some pictures unscaled."""
    normalizers = checkpoint["normalizers"]
    for name in ("observations.variance", "rewards.variance"):
        normalizers[name] = np.maximum(normalizers[name], 1e-8)
    encoder = checkpoint["settings"]["network"].get("encoder")
    if encoder and encoder["name"] == "cnn" and _has_raw_pictures(checkpoint["interface"]):
        encoder["kwargs"]["raw_pictures"] = True


def _has_raw_pictures(interface: dict[str, Any]) -> bool:
    """Say whether it observes a stack of colour frames, or large pictures that are not RGB."""
    parts = [part for _, part in leaves(rebuild(interface["observations"]))]
    if any(len(part.shape or ()) == 4 for part in parts):
        return True
    boxes = [part for part in parts if isinstance(part, spaces.Box)]
    for box, bounds in zip(boxes, interface["observation_bounds"], strict=True):
        is_large = box.dtype == np.uint8 and len(box.shape) >= 2 and sorted(box.shape)[-2] >= 36
        if is_large and (len(box.shape) == 2 or bounds != [0, 255]):
            return True
    return False


# Each takes a checkpoint to the next format, in place.
MIGRATIONS = {1: _from_format_1, 2: _from_format_2}


def read_checkpoint(path: str | os.PathLike[str]) -> Checkpoint:
    try:
        return decode(Path(path).read_bytes(), str(path))
    except OSError as error:
        raise InputError(f"cannot read the checkpoint {path}: {error.strerror}") from None


def acts_greedily(checkpoint: Checkpoint, setting: Any = "auto") -> bool:
    """Say whether a checkpoint acts greedily under this value of `evaluate.deterministic`."""
    if setting != "auto":
        return bool(setting)
    return not carried(checkpoint, "samples_actions")


def carried(checkpoint: Checkpoint, name: str, default: bool = False) -> bool:
    """Return something that on-policy training found out, if there has been any."""
    return checkpoint.get("trainer", {}).get(name, default)

"""The checkpoint format: one learner, as arrays and plain data. See docs/reliability.md."""

import json
import os
import zipfile
from pathlib import Path
from typing import Any

from ppo_anneal.errors import InputError
from ppo_anneal.ppo import torch_file

FORMAT, VERSION = "ppo-anneal", 2
REQUIRED = ("settings", "interface", "seed", "position", "diverged", "weights", "normalizers")
AS_JSON = ("settings", "interface", "diverged")

Checkpoint = dict[str, Any]


def encode(checkpoint: Checkpoint) -> bytes:
    text = {key: json.dumps(checkpoint[key]) for key in AS_JSON}
    return torch_file.save({"format": FORMAT, "version": VERSION, **checkpoint, **text})


def decode(data: bytes, source: str) -> Checkpoint:
    """An older format comes back as the current one. `source` names the file in messages."""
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
    """It scaled no action, read no mask from an observation, and had no encoder."""
    checkpoint["interface"] |= {"scaled_actions": [], "observes_mask": False}
    checkpoint["settings"]["env"]["scale_actions"] = False
    checkpoint["buffers"] = {}


MIGRATIONS = {1: _from_format_1}  # each takes a checkpoint to the next format, in place


def read_checkpoint(path: str | os.PathLike[str]) -> Checkpoint:
    try:
        return decode(Path(path).read_bytes(), str(path))
    except OSError as error:
        raise InputError(f"cannot read the checkpoint {path}: {error.strerror}") from None

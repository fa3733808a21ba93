"""The checkpoint format: one learner, as tensors and plain data. See docs/reliability.md."""

import io
import json
import zipfile
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ppo_anneal.settings.errors import InputError

FORMAT, VERSION = "ppo-anneal", 1
REQUIRED = ("settings", "interface", "seed", "position", "diverged", "weights", "normalizers")

Checkpoint = dict[str, Any]
Tensors = Mapping[str, Mapping[str, Tensor]]  # by section and name, learner axis first


def encode(checkpoint: Checkpoint) -> bytes:
    """The same content always gives the same bytes."""
    text = {key: json.dumps(checkpoint[key]) for key in ("settings", "interface", "diverged")}
    buffer = io.BytesIO()
    torch.save(_portable({"format": FORMAT, "version": VERSION, **checkpoint, **text}), buffer)
    return buffer.getvalue()


def _portable(value: Any) -> Any:
    """Arrays become compact CPU tensors, since `weights_only` refuses NumPy's."""
    if isinstance(value, np.ndarray):
        return torch.from_numpy(value.copy())
    if isinstance(value, Tensor):
        return value.to("cpu", copy=True, memory_format=torch.contiguous_format)
    if isinstance(value, Mapping):
        return {key: _portable(item) for key, item in value.items()}
    return [_portable(item) for item in value] if isinstance(value, list | tuple) else value


def decode(data: bytes, source: str) -> Checkpoint:
    try:
        with zipfile.ZipFile(io.BytesIO(data)) as archive:
            intact = archive.testzip() is None
    except Exception:
        intact = False
    if not intact:
        raise InputError(f"{source} is truncated, damaged or not a ppo-anneal checkpoint")
    try:
        content = torch.load(io.BytesIO(data), map_location="cpu", weights_only=True)
    except Exception:  # torch's own message would suggest loading it unsafely
        content = None
    if not isinstance(content, dict) or content.get("format") != FORMAT:
        raise InputError(f"{source} is not a ppo-anneal checkpoint")
    if content.get("version") != VERSION:
        raise InputError(
            f"{source} has checkpoint format {content.get('version')}, which is newer than the"
            f" {VERSION} that this ppo-anneal reads: upgrade ppo-anneal"
        )
    if missing := [key for key in REQUIRED if key not in content]:
        raise InputError(f"{source} is damaged: it lacks {', '.join(missing)}")
    parsed = {key: json.loads(content[key]) for key in ("settings", "interface", "diverged")}
    return {**content, **parsed, "source": source}


def slice_learner(tensors: Tensors, learner: int) -> dict[str, dict[str, Tensor]]:
    return {
        section: {name: own[learner] for name, own in named.items()}
        for section, named in tensors.items()
    }


def load_learner(tensors: Tensors, learner: int, checkpoint: Checkpoint) -> None:
    for section, named in tensors.items():
        stored = checkpoint[section]
        if {k: v.shape for k, v in stored.items()} != {k: v.shape[1:] for k, v in named.items()}:
            raise InputError(f"{checkpoint['source']} was made with other network settings")
        for name, tensor in named.items():
            tensor[learner] = stored[name]

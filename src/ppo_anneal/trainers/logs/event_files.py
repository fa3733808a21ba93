"""TensorBoard's event files."""

from array import array
from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from pathlib import Path

import numpy as np
from google.protobuf.message import DecodeError
from tensorboard.backend.event_processing.event_file_loader import RawEventFileLoader
from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.compat.proto.tensor_pb2 import TensorProto
from tensorboard.util.tensor_util import make_ndarray

from ppo_anneal.errors import InputError
from ppo_anneal.trainers.logs.series import Found, Series

FRAME_BYTES = 16  # around each event: its length, and two checksums


@dataclass
class Piece:
    """One tag's points in one file."""

    path: Path
    began: float  # by the clock
    ended: float = 0.0
    steps: "array[float]" = field(default_factory=lambda: array("d"))
    values: "array[float]" = field(default_factory=lambda: array("d"))


def read_event_files(paths: Sequence[Path], wanted: Collection[str]) -> Found:
    """They are one run's. A run that was resumed has several."""
    pieces: dict[str, list[Piece]] = defaultdict(list)
    tags, notes = set[str](), []
    for path in paths:
        found, bytes_read = _read_file(path, wanted, tags)
        for tag, piece in found.items():
            pieces[tag].append(piece)
        if bytes_read < path.stat().st_size:
            share = bytes_read / path.stat().st_size
            notes.append(f"{path.name} is cut off or damaged, so its first {share:.0%} was read")
    series = {tag: _joined(tag, found, notes) for tag, found in pieces.items()}
    return Found(series, sorted(tags), list(dict.fromkeys(notes)))


def _read_file(path: Path, wanted: Collection[str], tags: set[str]) -> tuple[dict[str, Piece], int]:
    """It adds every scalar's tag to `tags`."""
    pieces: dict[str, Piece] = {}
    bytes_read = 0
    for record in RawEventFileLoader(str(path)).Load():
        try:
            event = Event.FromString(record)
        except DecodeError:
            break
        bytes_read += len(record) + FRAME_BYTES
        for value in event.summary.value:
            if value.HasField("simple_value"):
                number = value.simple_value
            elif value.HasField("tensor") and _is_number(value.tensor):
                number = float(make_ndarray(value.tensor))
            else:
                continue
            tag = value.tag
            tags.add(tag)
            if tag in wanted:
                if tag not in pieces:
                    pieces[tag] = Piece(path, event.wall_time)
                piece = pieces[tag]
                piece.ended = event.wall_time
                piece.steps.append(event.step)
                piece.values.append(number)
    return pieces, bytes_read


def _is_number(tensor: TensorProto) -> bool:
    return not tensor.tensor_shape.dim and not tensor.string_val


def _joined(tag: str, pieces: list[Piece], notes: list[str]) -> Series:
    pieces.sort(key=lambda piece: (piece.began, piece.path))
    for earlier, later in pairwise(pieces):
        if min(later.steps) > min(earlier.steps) + 0.05 * np.ptp(earlier.steps):
            continue  # it went on from a checkpoint
        if earlier.path.parent != later.path.parent or later.began < earlier.ended:
            raise InputError(
                f"{earlier.path} and {later.path} both hold {tag} from the start, so they are two"
                " runs. Each run must be a match of its own"
            )
        notes.append("it was started again from the beginning, so only the last attempt counts")
    steps, values = np.empty(0), np.empty(0)
    for piece in pieces:
        kept = steps < min(piece.steps)  # the rest was lost, and has been trained again
        order = np.argsort(piece.steps, kind="stable")
        steps = np.concatenate([steps[kept], np.asarray(piece.steps)[order]])
        values = np.concatenate([values[kept], np.asarray(piece.values)[order]])
    return Series(tag, steps, values)

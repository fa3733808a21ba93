"""TensorBoard's event files."""

import math
from array import array
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from google.protobuf.message import DecodeError
from tensorboard.backend.event_processing.event_file_loader import RawEventFileLoader
from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.compat.proto.tensor_pb2 import TensorProto
from tensorboard.util.tensor_util import make_ndarray

from ppo_anneal.trainers.logs.sittings import Found, Log

FRAME_BYTES = 16  # around each event: its length, and two checksums
RSL_RL_RETURN = "Train/mean_reward"  # that trainer's steps are its iterations


def read_event_file(path: Path, wanted: Sequence[str], found: Found) -> None:
    """Add the file's points of the wanted tags to `found`."""
    places = {tag: place for place, tag in enumerate(wanted)}
    points, tags, bytes_read = array("d"), set[str](), 0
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
            tags.add(value.tag)
            if value.tag in places:
                number = math.inf if math.isnan(number) else number
                points.extend((event.wall_time, event.step, places[value.tag], number))
    if bytes_read < path.stat().st_size:
        percent = 100 * bytes_read // path.stat().st_size
        found.notes.append(f"{path.name} is cut off or damaged, so its first {percent}% was read")
    found.names += sorted(tags)
    if not tags:
        found.empty.append(path)
    if points:
        times, steps, tag_places, values = np.reshape(points, (-1, 4)).T
        columns = {
            tag: np.where(tag_places == places[tag], values, np.nan) for tag in tags & set(wanted)
        }
        step_name = "iterations" if RSL_RL_RETURN in tags else "steps"
        found.logs.append(Log(path, steps, columns, step_name, (times[0], times[-1])))


def _is_number(tensor: TensorProto) -> bool:
    return not tensor.tensor_shape.dim and not tensor.string_val

"""A batch as one table, and the gathering of a block of samples from it."""

from itertools import accumulate
from typing import NamedTuple

import numpy as np
from numpy import ndarray as Array

from ppo_anneal.ppo.batch import Batch
from ppo_anneal.ppo.kernels.decorators import kernel
from ppo_anneal.ppo.kernels.layout import NetworkLayout, aligned, round_up
from ppo_anneal.ppo.kernels.lstm import exchange_state
from ppo_anneal.ppo.kernels.matrices import transpose
from ppo_anneal.ppo.kernels.vector import LANES, load, matrix, store

# The first fields of a sample. REAL is 0 in the rows that pad a block.
REAL, EPISODE_START, OLD_VALUE, ADVANTAGE, RETURN, VALUE_WEIGHT = range(6)
WIDE_FIELDS = (
    "actions", "action_masks", "action_noise", "head_mask", "entropy_weights", "old_log_probs"
)  # fmt: skip


class Samples(NamedTuple):
    observations: Array  # [samples, features]
    lstm_states: Array  # [samples, state]
    table: Array  # [samples, fields]
    gathered: Array  # [rows, fields]: a block's part of the table
    fields: Array  # [fields, rows]: the same, transposed
    log_probs: Array  # [heads + outputs, 16]: of each head's action, then of every choice
    entropies: Array  # [heads, 16]
    actions: int  # this and the rest: where the field starts
    action_masks: int
    action_noise: int
    head_mask: int
    entropy_weights: int
    old_log_probs: int


def make_room(net: NetworkLayout, batch: Batch) -> Samples:
    """Allocate the buffers for batches of this size."""
    widths = [getattr(batch, name).shape[1] for name in WIDE_FIELDS]
    *starts, used = accumulate(widths, initial=VALUE_WEIGHT + 1)
    rows, width, heads = net.keep.shape[1], round_up(used, LANES), len(net.heads)
    table = (len(batch.returns), width)
    scratch = (rows, width), (width, rows), (heads + len(net.outputs), LANES), (heads, LANES)
    buffers = [aligned(*shape) for shape in (table, *scratch)]
    return Samples._make([batch.observations, batch.lstm_states, *buffers, *starts])


def tabulate(batch: Batch, room: Samples) -> Samples:
    """Write a batch into the table, so that each sample's fields lie together in memory."""
    narrow = batch.episode_starts, batch.old_values, batch.advantages, batch.returns
    fields = [field[:, None] for field in (*narrow, batch.value_weights)]
    fields += [getattr(batch, name) for name in WIDE_FIELDS]
    stop = room.old_log_probs + batch.old_log_probs.shape[1]
    room.table[:, REAL] = 1
    np.concatenate(fields, axis=1, out=room.table[:, EPISODE_START:stop])
    return room._replace(observations=batch.observations, lstm_states=batch.lstm_states)


@kernel
def gather(
    net: NetworkLayout, samples: Samples, starts: Array, steps: int, stride: int, chunks: int
) -> None:
    """Fill the first activations, [rows, features], and `samples.fields`, [fields, rows].

    The block's chunks begin at the samples `starts`, and are padded to `chunks`.
    """
    rows, table, gathered = steps * chunks, samples.table, samples.gathered
    x = matrix(net.activations, 0, rows, net.features_width)
    for t in range(steps):
        for chunk in range(chunks):
            row, sample = t * chunks + chunk, starts[min(chunk, len(starts) - 1)] + t * stride
            observation = samples.observations[sample]
            for j in range(net.features):
                x[row, j] = observation[j]
            for j in range(0, table.shape[1], LANES):
                store(gathered, row, j, load(table, sample, j))
            if net.lstm_size:
                net.keep[0, row] = 1 - table[sample, EPISODE_START]
                if t == 0:
                    exchange_state(net, chunk, samples.lstm_states[sample], bool(net.lstm_size))
    whole_vectors = (rows + LANES - 1) // LANES * LANES
    transpose(gathered[:whole_vectors], samples.fields)
    if len(starts) < chunks or rows < whole_vectors:
        for row in range(whole_vectors):
            samples.fields[REAL, row] = row < rows and row % chunks < len(starts)

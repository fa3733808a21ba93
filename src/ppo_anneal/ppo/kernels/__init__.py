"""The compiled backend: the rollout and update of `ppo/torch`, under the same names, in Numba.

The docstrings here give shapes in these dimensions:

    num_envs   the environments that one run steps together
    steps      the steps of a rollout, or in an update those of a chunk
    samples    the rows of a batch: steps × num_envs
    chunks     stretches of one environment's steps, which an LSTM replays. Without one, samples.
    rows       the samples of a block: steps × chunks. A minibatch is taken in blocks that fit the
               L1 cache, and padded to a multiple of 4 rows with samples that count for nothing.
    features   the numbers in a flat observation
    width      a layer's units, padded with zeros to a multiple of 16
    state      what the LSTMs carry from step to step: h and c for each trunk
    heads      the distributions of the policy
    outputs    the policy's logits, means and log standard deviations
    columns    the numbers in a flat action
    fields     the columns of a sample in the batch's table, padded to a multiple of 16

Hidden activations are [rows, width], which suits the matrix products. Outputs and fields are
[outputs, rows] and [fields, rows], so that the loss takes 16 samples at a time.

Kernels allocate nothing and check no index. `backend.py` checks every shape before it calls one.
"""

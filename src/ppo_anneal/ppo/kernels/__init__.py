"""The compiled backend: the rollout and update of `ppo`, under the same names, in Numba.

Shapes, as the docstrings here give them:

    rows      the samples of a block. A minibatch is taken in blocks that fit the L1 cache, and
              padded to a multiple of 4 rows with samples that count for nothing.
    width     a layer's units, padded with zeros to a multiple of 16
    outputs   the policy's logits, means and log standard deviations
    fields    the columns of a sample in the batch's table, padded to a multiple of 16

Hidden activations are [rows, width], which suits the matrix products. Outputs and fields are
[outputs, rows] and [fields, rows], so that the loss takes 16 samples at a time.

Kernels allocate nothing and check no index. `backend.py` checks every shape before it calls one.
"""

"""A stacked LSTM over chunks of consecutive steps, with resets at episode boundaries."""

import numpy as np
import torch
from torch import Tensor

from ppo_anneal.networks.kernels import matmul, tanh_
from ppo_anneal.networks.layers import Tape
from ppo_anneal.networks.parameters import Parameter, orthogonal


class LSTM:
    """Samples are chunks laid end to end. Inside, arrays are [learners, steps, chunks, width]."""

    def __init__(self, name: str, inputs: int, size: int) -> None:
        self.inputs, self.size = inputs, size
        # Rows: inputs, previous output, bias. Columns: input, forget and output gates, candidate.
        self.weight = Parameter(f"{name}.lstm", (inputs + size + 1, 4 * size), self._draw)
        self.parameters = [self.weight]

    def _draw(self, generator: np.random.Generator, shape: tuple[int, int]) -> np.ndarray:
        blocks = [orthogonal(1.0)(generator, (rows, shape[1])) for rows in (self.inputs, self.size)]
        return np.concatenate([*blocks, np.zeros((1, shape[1]))])

    def forward(
        self, inputs: Tensor, state: Tensor, resets: Tensor, tape: Tape
    ) -> tuple[Tensor, Tensor]:
        """`state` is [learners, 2 × size, chunks]. A reset of 1 clears it before that step."""
        learners, chunks, size = len(inputs), state.shape[2], self.size
        steps = inputs.shape[2] // chunks
        keep = 1 - _by_step(resets, chunks)
        joined = inputs.new_ones(learners, steps, chunks, self.weight.shape[0])
        joined[..., : self.inputs] = _by_step(inputs, chunks)
        gates = inputs.new_empty(learners, steps, chunks, 4 * size)
        carried, squashed, outputs = inputs.new_empty(3, learners, steps, chunks, size)
        # sigmoid(x) = tanh(x / 2) / 2 + 1/2, so one tanh serves all four blocks.
        scale = inputs.new_full((4 * size,), 0.5)
        scale[3 * size :] = 1
        shift = 1 - scale
        output, cell = state.mT.chunk(2, dim=2)
        for t in range(steps):
            torch.mul(output, keep[:, t], out=joined[:, t, :, self.inputs : -1])
            previous = torch.mul(cell, keep[:, t], out=carried[:, t])
            opened = tanh_(matmul(joined[:, t], self.weight.data).mul_(scale)).mul_(scale)
            write, forget, read, candidate = torch.add(opened, shift, out=gates[:, t]).chunk(4, 2)
            cell = (forget * previous).add_(write * candidate)
            squashed[:, t] = tanh_(cell.clone())
            output = torch.mul(read, squashed[:, t], out=outputs[:, t])
        tape.append((keep, joined, gates, carried, squashed))
        return outputs.transpose(1, 2).flatten(1, 2).mT, torch.cat([output, cell], 2).mT

    def backward(self, grad: Tensor, tape: Tape) -> None:
        """The gradient stops at the start of each chunk."""
        keep, joined, gates, carried, squashed = tape.pop()
        grad = _by_step(grad, keep.shape[2])
        recurrent = self.weight.data[:, self.inputs : -1]
        d_gates = torch.empty_like(gates)
        d_output, d_cell = torch.zeros_like(carried[:, 0]), torch.zeros_like(carried[:, 0])
        for t in reversed(range(gates.shape[1])):
            opened, d_opened = gates[:, t], d_gates[:, t]
            write, forget, read, candidate = opened.chunk(4, 2)
            d_write, d_forget, d_read, d_candidate = d_opened.chunk(4, 2)
            d_output = d_output + grad[:, t]
            torch.mul(d_output, squashed[:, t], out=d_read)
            d_cell += (d_output - d_read * squashed[:, t]).mul_(read)
            torch.mul(d_cell, candidate, out=d_write)
            torch.mul(d_cell, carried[:, t], out=d_forget)
            torch.mul(d_cell, write, out=d_candidate)
            slope = opened.square().neg_()  # of a sigmoid, y − y²; of a tanh, 1 − y²
            slope[..., : 3 * self.size] += opened[..., : 3 * self.size]
            slope[..., 3 * self.size :] += 1
            d_opened.mul_(slope)
            if t:
                d_output = matmul(recurrent, d_opened.mT).mT * keep[:, t]
                d_cell.mul_(forget).mul_(keep[:, t])
        matmul(joined.flatten(1, 2).mT, d_gates.flatten(1, 2), out=self.weight.grad)


def _by_step(samples: Tensor, chunks: int) -> Tensor:
    """[learners, width, chunks × steps] as [learners, steps, chunks, width]."""
    return samples.unflatten(2, (chunks, -1)).permute(0, 3, 2, 1)

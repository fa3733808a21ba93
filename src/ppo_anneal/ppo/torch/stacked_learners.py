"""Some runs' weights, moments and batches as stacked tensors, for the length of one update."""

import zlib
from collections import namedtuple
from collections.abc import Callable, Iterator, Sequence
from functools import reduce
from itertools import islice
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from ppo_anneal.ppo.architecture import GROUPS
from ppo_anneal.ppo.batch import Batch, Hyperparameters, Minibatches
from ppo_anneal.ppo.torch.adam import Adam

Tensors = Any  # a Batch or Hyperparameters whose fields are tensors
STATE = ("weights", "first_moments", "second_moments", "adam_steps")
GATHER_BYTES = 2**20  # small minibatches are gathered many at a time, up to this for each run
WeightedBatch = namedtuple("WeightedBatch", [*Batch._fields, "value_weights"])  # type: ignore[misc]


class StackedLearners:
    """Tensors are [runs, ...], or for a single run have no such axis, which is faster.

    On leaving the `with` block, the agents get their new state.
    """

    def __init__(
        self,
        backends: Sequence[Any],
        batches: Sequence[Any],
        orders: Sequence[Minibatches],
        hyperparameters: Sequence[Hyperparameters],
    ) -> None:
        self.backends, self.agents = backends, [backend.agent for backend in backends]
        self.network, self.device = backends[0].network, backends[0].device
        self.architecture, self.order = self.agents[0].architecture, orders[0]
        self.is_single = len(backends) == 1
        self.weights, self.first_moments, self.second_moments, self.adam_steps = (
            self._stack([getattr(agent, name) for agent in self.agents]) for name in STATE
        )
        self.batch = type(batches[0])._make(map(self._stack, zip(*batches, strict=True)))
        self.permutations = self._stack([order.permutations for order in orders])
        in_critic_units = [
            np.float32(hp._replace(value_clip=hp.value_clip / agent.value_scale[1]))  # type: ignore[arg-type]
            for agent, hp in zip(self.agents, hyperparameters, strict=True)
        ]
        self.hp: Tensors = Hyperparameters._make(self._stack(in_critic_units).unbind(-1))
        self.everyone = torch.ones_like(self.adam_steps[..., 0], dtype=torch.bool)
        self.optimizers = {
            group: self._adam(group, hyperparameters)
            for group, place in self.architecture.groups.items()
            if place.stop > place.start
        }
        self._dropout_seed = zlib.crc32(self.order.permutations.tobytes())
        if self.is_single:
            self._gradient = torch.zeros_like(self.weights)
            gradients = self._named(self._gradient)
            for name, view in self._named(self.weights).items():
                parameter = self.network.get_parameter(name)
                parameter.data, parameter.grad = view, gradients[name]
        else:
            self.weights = self.weights.detach().requires_grad_()

    def __enter__(self) -> "StackedLearners":
        gpus = [self.device] if self.device.type == "cuda" else []
        self._random = torch.random.fork_rng(gpus)
        self._random.__enter__()
        torch.manual_seed(self._dropout_seed)
        return self

    def __exit__(self, *error: Any) -> None:
        self._random.__exit__(*error)
        self.network.set_modes(policy_trains=False, critic_trains=False)
        self.network.zero_grad()
        if self.device.type != "cpu" or not self.is_single:  # it worked on copies
            for name in STATE:
                learned = getattr(self, name).detach().cpu().numpy().reshape(len(self.agents), -1)
                for agent, row in zip(self.agents, learned, strict=True):
                    getattr(agent, name)[:] = row
        for backend in self.backends:
            backend.save_buffers()

    def _stack(self, arrays: Sequence[Any]) -> Tensor:
        """One run on a CPU needs no copy: its tensors are views of its arrays."""
        return torch.from_numpy(arrays[0] if self.is_single else np.stack(arrays)).to(self.device)

    def _adam(self, group: str, hyperparameters: Sequence[Hyperparameters]) -> Adam:
        place = self.architecture.groups[group]
        return Adam(
            self.weights[..., place],
            (self.first_moments[..., place], self.second_moments[..., place]),
            self.adam_steps[..., GROUPS.index(group)],
            [hp.value_lr if group == "value" else hp.policy_lr for hp in hyperparameters],
            [getattr(hp, f"{group}_weight_decay") for hp in hyperparameters],
        )

    def _named(self, flat: Tensor) -> dict[str, Tensor]:
        """One run's parameters as views. A stored bias is a column, and torch's is not."""
        parameters = self.architecture.parameters
        parts = flat.split([parameter.size for parameter in parameters])
        return {
            each.name: each.view(part).reshape(self.network.get_parameter(each.name).shape)
            for each, part in zip(parameters, parts, strict=True)
        }

    def minibatches(self) -> Iterator[tuple[Tensors, bool]]:
        """Fields as [runs, steps, chunks, ...], and whether it is an epoch's first."""
        size, chunk_steps = self.order.size, self.order.chunk_steps
        sample_bytes = sum(field.nbytes for field in self.batch) / self.batch.returns.numel()
        at_once = size * max(1, int(GATHER_BYTES / (sample_bytes * size * chunk_steps)))
        for permutation in self.permutations.unbind(-2):
            starts_epoch = True
            for starts in permutation.split(at_once, -1):
                for fields in zip(*self._gather(starts), strict=True):
                    yield type(self.batch)._make(fields), starts_epoch
                    starts_epoch = False

    def _gather(self, starts: Tensor) -> Iterator[Sequence[Tensor]]:
        """For each field, the minibatches of the chunks that begin at these rows."""
        _, size, chunk_steps, stride = self.order
        steps = stride * torch.arange(chunk_steps, device=self.device)[:, None]
        for name, field in self.batch._asdict().items():
            rows = starts if name == "lstm_states" else starts[..., None, :] + steps
            if self.is_single:
                gathered = field[rows]
            else:
                gathered = torch.func.vmap(torch.Tensor.__getitem__)(field, rows)
            yield gathered.split(size, rows.dim() - 1)

    def each(self, loss: Callable[..., Any], minibatch: Tensors) -> Any:
        """`loss(network, minibatch, hp)` for every run, on a network with its weights."""
        if self.is_single:
            return loss(self.network, minibatch, self.hp)
        bound = _Bound(self.network, loss)

        def of_one(weights: Tensor, *arguments: Any) -> Any:
            named = {f"network.{name}": view for name, view in self._named(weights).items()}
            return torch.func.functional_call(bound, named, arguments)

        return torch.func.vmap(of_one)(self.weights, minibatch, self.hp)

    @torch.no_grad()
    def update_encoder_statistics(self, critic_only: bool) -> None:
        """Move buffers such as batch norm's, by one pass over the batch in train mode.

        PPO's ratio compares with the network that acted, so its losses are taken in eval mode,
        and these statistics change only between updates.
        """
        if not self.network.has_statistics:
            return
        self.network.set_modes(policy_trains=not critic_only, critic_trains=True)
        whole_minibatches = self.permutations.shape[-1] // self.order.size
        for minibatch, _ in islice(self.minibatches(), whole_minibatches):
            self.each(_forward, minibatch)

    def gradient(self, losses: Tensor, keep_graph: bool = False) -> Tensor:
        """Each run's loss depends on its own weights alone, so their sum serves for all."""
        if not self.is_single:
            return torch.autograd.grad(losses.sum(), self.weights, retain_graph=keep_graph)[0]
        self._gradient.zero_()
        losses.backward(retain_graph=keep_graph)
        return self._gradient.clone() if keep_graph else self._gradient

    def norm(self, gradient: Tensor, *groups: str) -> Tensor:
        parts = [gradient[..., self.architecture.groups[group]] for group in groups]
        return reduce(torch.hypot, [torch.linalg.vector_norm(part, dim=-1) for part in parts])

    def clipped_adam_step(self, gradient: Tensor, groups: list[str], active: Tensor) -> Tensor:
        """Clip these groups' gradient together, and step them. It returns the norm before that."""
        norm, moves = self.norm(gradient, *groups), active.float()
        divisor = ((norm + 1e-6) / self.hp.max_grad_norm).clamp(min=1)
        for group in groups:
            if group in self.optimizers:
                place = self.architecture.groups[group]
                self.optimizers[group].step(gradient[..., place], divisor, moves)
        return norm


def _forward(network: nn.Module, batch: Tensors, hp: Tensors) -> Tensors:
    network(batch.observations, batch.pixels, batch.lstm_states, batch.episode_starts)
    return hp


class _Bound(nn.Module):
    """Lets `functional_call` run a whole loss with the weights swapped in."""

    def __init__(self, network: nn.Module, loss: Callable[..., Any]) -> None:
        super().__init__()
        self.network, self.loss = network, loss

    def forward(self, *arguments: Any) -> Any:
        return self.loss(self.network, *arguments)

"""Some learners' weights, moments and batches as stacked tensors, for the length of one update."""

import zlib
from collections import namedtuple
from collections.abc import Callable, Iterator, Sequence
from itertools import islice
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from ppo_anneal.ppo.agent import ADAM_BETAS, ADAM_EPSILON
from ppo_anneal.ppo.architecture import GROUPS
from ppo_anneal.ppo.batch import Batch, Hyperparameters, Minibatches

Tensors = Any  # a Batch or Hyperparameters whose fields are tensors
STATE = ("weights", "first_moments", "second_moments", "adam_steps")
WeightedBatch = namedtuple("WeightedBatch", [*Batch._fields, "value_weights"])  # type: ignore[misc]


class StackedLearners:
    """Tensors are [learners, ...]. On leaving the `with` block, the agents get their new state."""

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
        self.weights, self.first_moments, self.second_moments, self.adam_steps = (
            self._stack([getattr(agent, name) for agent in self.agents]) for name in STATE
        )
        self.weights.requires_grad_()
        self.batch = type(batches[0])._make(map(self._stack, zip(*batches, strict=True)))
        self.permutations = self._stack([order.permutations for order in orders])
        in_critic_units = [
            np.float32(hp._replace(value_clip=hp.value_clip / agent.value_scale[1]))  # type: ignore[arg-type]
            for agent, hp in zip(self.agents, hyperparameters, strict=True)
        ]
        self.hp: Tensors = Hyperparameters._make(self._stack(in_critic_units).T)
        self.everyone = torch.ones(len(backends), dtype=torch.bool, device=self.device)
        self._dropout_seed = zlib.crc32(self.order.permutations.tobytes())

    def __enter__(self) -> "StackedLearners":
        gpus = [self.device] if self.device.type == "cuda" else []
        self._random = torch.random.fork_rng(gpus)
        self._random.__enter__()
        torch.manual_seed(self._dropout_seed)
        return self

    def __exit__(self, *error: Any) -> None:
        self._random.__exit__(*error)
        self.network.set_modes(policy_trains=False, critic_trains=False)
        worked_on_copies = self.device.type != "cpu" or len(self.agents) > 1
        for index, backend in enumerate(self.backends):
            if worked_on_copies:
                for name in STATE:
                    learned = getattr(self, name)[index]
                    getattr(backend.agent, name)[:] = learned.detach().cpu().numpy()
            backend.save_buffers()

    def _stack(self, arrays: Sequence[Any]) -> Tensor:
        """One learner on a CPU needs no copy: its tensors are views of its arrays."""
        stacked = arrays[0][None] if len(arrays) == 1 else np.stack(arrays)
        return torch.from_numpy(stacked).to(self.device)

    def minibatches(self) -> Iterator[tuple[Tensors, bool]]:
        """Fields as [learners, steps, chunks, ...], and whether it is an epoch's first."""
        _, size, chunk_steps, stride = self.order
        learner = torch.arange(len(self.agents), device=self.device)[:, None, None]
        steps = stride * torch.arange(chunk_steps, device=self.device)[:, None]
        for permutation in self.permutations.unbind(1):
            for index, starts in enumerate(permutation.split(size, 1)):
                fields = {
                    name: field[learner[:, 0], starts]
                    if name == "lstm_states"
                    else field[learner, starts[:, None] + steps]
                    for name, field in self.batch._asdict().items()
                }
                yield type(self.batch)(**fields), index == 0

    def each(self, loss: Callable[..., Any], minibatch: Tensors) -> Any:
        """`loss(network, minibatch, hp)` for every learner, on a network with its weights."""
        bound, parameters = _Bound(self.network, loss), self.architecture.parameters

        def of_one(weights: Tensor, *arguments: Any) -> Any:
            parts = weights.split([parameter.size for parameter in parameters])
            named = {
                f"network.{parameter.name}": module_view(self.network, parameter, part)
                for parameter, part in zip(parameters, parts, strict=True)
            }
            return torch.func.functional_call(bound, named, arguments)

        if len(self.agents) > 1:
            return torch.func.vmap(of_one)(self.weights, minibatch, self.hp)
        first = (type(group)._make(field[0] for field in group) for group in (minibatch, self.hp))
        result = of_one(self.weights.squeeze(0), *first)
        return type(result)._make(field[None] for field in result)

    @torch.no_grad()
    def update_encoder_statistics(self, critic_only: bool) -> None:
        """Move buffers such as batch norm's, by one pass over the batch in train mode.

        PPO's ratio compares with the network that acted, so its losses are taken in eval mode,
        and these statistics change only between updates.
        """
        if not self.network.has_statistics:
            return
        self.network.set_modes(policy_trains=not critic_only, critic_trains=True)
        whole_minibatches = self.permutations.shape[2] // self.order.size
        for minibatch, _ in islice(self.minibatches(), whole_minibatches):
            self.each(_forward, minibatch)

    def gradient(self, losses: Tensor, keep_graph: bool = False) -> Tensor:
        """Each learner's loss depends on its own weights alone, so their sum serves for all."""
        return torch.autograd.grad(losses.sum(), self.weights, retain_graph=keep_graph)[0]

    def norm(self, gradient: Tensor, *groups: str) -> Tensor:
        norms = [gradient[:, self.architecture.groups[group]].norm(dim=1) for group in groups]
        return torch.stack(norms).norm(dim=0)

    @torch.no_grad()
    def clipped_adam_step(self, gradient: Tensor, groups: list[str], active: Tensor) -> Tensor:
        """Clip these groups' gradient together, and step them with AdamW (Loshchilov and Hutter,
        2019). It returns the norm before the clip.

        `torch.optim` has no learning rate per learner, and no way to leave one as it is.
        """
        norm, moving = self.norm(gradient, *groups), active[:, None].float()
        factor = (self.hp.max_grad_norm / (norm + 1e-6)).clamp(max=1)[:, None]
        for group in groups:
            place, index = self.architecture.groups[group], GROUPS.index(group)
            weights, grad = self.weights[:, place], gradient[:, place].mul_(factor)
            first, second = self.first_moments[:, place], self.second_moments[:, place]
            lr = (self.hp.value_lr if group == "value" else self.hp.policy_lr)[:, None] * moving
            steps = self.adam_steps[:, index, None].add_(moving).clamp(min=1)
            first_bias, second_bias = (-(steps * np.log(beta)).expm1() for beta in ADAM_BETAS)
            first.lerp_(grad, (1 - ADAM_BETAS[0]) * moving)
            second.lerp_(grad.square_(), (1 - ADAM_BETAS[1]) * moving)
            denominator = torch.div(second, second_bias, out=grad).sqrt_().add_(ADAM_EPSILON)
            weights.mul_(1 - lr * getattr(self.hp, f"{group}_weight_decay")[:, None])
            weights.addcmul_(torch.div(first, denominator, out=grad), -lr / first_bias)
        return norm


def _forward(network: nn.Module, batch: Tensors, hp: Tensors) -> Tensors:
    network(batch.observations, batch.pixels, batch.lstm_states, batch.episode_starts)
    return hp


def module_view(network: nn.Module, parameter: Any, flat: Any) -> Any:
    """A checkpoint's bias is a column, where torch's is a vector."""
    return parameter.view(flat).reshape(network.get_parameter(parameter.name).shape)


class _Bound(nn.Module):
    """Lets `functional_call` run a whole loss with the weights swapped in."""

    def __init__(self, network: nn.Module, loss: Callable[..., Any]) -> None:
        super().__init__()
        self.network, self.loss = network, loss

    def forward(self, *arguments: Any) -> Any:
        return self.loss(self.network, *arguments)

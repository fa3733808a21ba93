"""The policy's distributions: a categorical or a Gaussian for each head."""

import math

import torch
from torch import Tensor

from ppo_anneal.envs.heads import Head, Heads
from ppo_anneal.ppo.agent import LARGEST_VALUE
from ppo_anneal.ppo.batch import ILLEGAL_LOGIT

HALF_LOG_TWO_PI = 0.5 * math.log(2 * math.pi)


def evaluate_actions(
    heads: Heads, outputs: Tensor, action_masks: Tensor, actions: Tensor
) -> tuple[Tensor, Tensor]:
    """Return each head's log-probability of its action, and its entropy, as [..., heads].

    A Gaussian scores the action as it was drawn. Only the environment sees it clipped to bounds.
    """
    log_probs, entropies = [], []
    for head in heads.all:
        action, own = _part(actions, head.columns), _part(outputs, head.outputs)
        if head.continuous:
            mean, log_std = own.chunk(2, -1)
            z = (action - mean) * (-log_std).exp()
            log_probs.append(-(0.5 * z.square() + log_std + HALF_LOG_TWO_PI).sum(-1, keepdim=True))
            entropies.append((log_std + (0.5 + HALF_LOG_TWO_PI)).sum(-1, keepdim=True))
        else:
            choices = own.where(_part(action_masks, head.outputs), ILLEGAL_LOGIT).log_softmax(-1)
            log_probs.append(choices.gather(-1, action.long()))
            entropies.append(-(choices.exp() * choices).sum(-1, keepdim=True))
    return _joined(log_probs), _joined(entropies)


def _part(tensor: Tensor, columns: slice) -> Tensor:
    """Slice only if there are several heads, since autograd takes time over every slice."""
    return tensor if columns == slice(0, tensor.shape[-1]) else tensor[..., columns]


def _joined(parts: list[Tensor]) -> Tensor:
    return parts[0] if len(parts) == 1 else torch.cat(parts, -1)


def sample_actions(
    heads: Heads, outputs: Tensor, masks: Tensor, noise: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    """Choose legal actions for outputs [n, outputs] and masks [n, operations, outputs].

    With zero `noise`, they are the most likely ones. It also returns the mask that held for each,
    [n, outputs], and whether each head had no legal choice and so took any, [n, heads].
    """
    outputs = outputs.nan_to_num(-LARGEST_VALUE).clamp(-LARGEST_VALUE, LARGEST_VALUE)

    def choose(head: Head, legal: Tensor) -> Tensor:
        scores = _part(outputs, head.outputs) + _part(noise, head.outputs)
        return scores.where(legal, ILLEGAL_LOGIT).argmax(1, keepdim=True)

    row = masks[:, 0]
    if heads.operation is not None:  # it goes first, since it picks the mask's row
        head = heads.all[heads.operation]
        legal_operations = torch.stack(
            [masks[:, index, head.outputs.start + index] for index in range(head.size)], 1
        )
        operation = choose(head, legal_operations)
        row = masks.gather(1, operation[:, :, None].expand(-1, -1, masks.shape[2]))[:, 0]
    actions, action_masks, empty = [], [], []
    for index, head in enumerate(heads.all):
        legal = legal_operations if index == heads.operation else _part(row, head.outputs)
        empty.append(~legal.any(1, keepdim=True))
        action_masks.append(legal | empty[-1])
        if head.continuous:
            std = outputs[:, head.log_std].clamp(max=20).exp()
            drawn = outputs[:, head.mean] + std * noise[:, head.mean]
            actions.append(drawn.clamp(-LARGEST_VALUE, LARGEST_VALUE))
        else:
            actions.append(choose(head, action_masks[-1]).float())
    return _joined(actions), _joined(action_masks), _joined(empty)

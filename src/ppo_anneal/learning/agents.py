"""What a population has learned: its networks and its normalisers."""

import numpy as np
import torch
from torch import Tensor

from ppo_anneal.envs.interface import Interface
from ppo_anneal.learning.normalizers import CLIP, Moments
from ppo_anneal.networks.actor_critic import ActorCritic, Prediction
from ppo_anneal.settings.run import Run


class Agents:
    def __init__(self, run: Run, interface: Interface, learners: int, device: torch.device) -> None:
        self.run, self.heads, self.learners, self.device = run, interface.heads, learners, device
        self.network = ActorCritic(run.network, interface.features, self.heads, learners, device)
        self.observation_moments = Moments(learners, interface.features)
        self.reward_moments = Moments(learners)  # of the discounted sum of past rewards
        # Constant returns would otherwise put the critic millions of deviations from its targets.
        self.value_moments = Moments(learners, least_share=0.01)

    def tensors(self) -> dict[str, dict[str, Tensor]]:
        moments = {
            "observations": self.observation_moments,
            "rewards": self.reward_moments,
            "values": self.value_moments,
        }
        return {
            "weights": self.network.weights(),
            "normalizers": {
                f"{name}.{part}": tensor
                for name, own in moments.items()
                for part, tensor in own.tensors().items()
            },
        }

    def blank_state(self, copies: int) -> Tensor:
        return torch.zeros(self.learners, self.network.state_rows, copies, device=self.device)

    def normalize(self, observations: np.ndarray) -> np.ndarray:
        """[learners, copies, features], as the network sees them."""
        if not self.run.env.normalize_observations:
            return observations
        normalized = self.observation_moments.normalize(observations)
        return normalized.clip(-CLIP, CLIP).astype(np.float32)

    def scale_rewards(self, rewards: np.ndarray) -> np.ndarray:
        if not self.run.env.normalize_rewards:
            return rewards
        return (rewards / self.reward_moments.std).clip(-CLIP, CLIP)

    def predict(self, normalized: np.ndarray, state: Tensor, resets: np.ndarray) -> Prediction:
        """One step. `resets`, [learners, copies], marks the copies that begin an episode."""
        observations = torch.from_numpy(normalized).to(self.device).mT
        starts = torch.from_numpy(resets.astype(np.float32)[:, None]).to(self.device)
        return self.network.forward(observations, state, starts)

    def track_values(self, targets: np.ndarray) -> None:
        """Move the value statistics, and rescale the head so that its predictions do not move."""
        if not self.run.ppo.normalize_values:
            return
        moments, head = self.value_moments, self.network.value_head
        old_mean, old_std = moments.mean.copy(), moments.std
        moments.update(targets.reshape(self.learners, -1, 1))
        factor, offset = (
            torch.from_numpy(array).to(self.device)
            for array in (old_std / moments.std, (old_mean - moments.mean) / moments.std)
        )
        head.weight.data.copy_(head.weight.data * factor)
        head.bias.data.copy_(head.bias.data * factor + offset)


def by_copy(tensor: Tensor) -> np.ndarray:
    """Network outputs, [learners, rows, copies], as [learners × copies, rows] on the host."""
    return tensor.cpu().numpy().transpose(0, 2, 1).reshape(-1, tensor.shape[1])

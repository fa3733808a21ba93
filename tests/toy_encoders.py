"""Apart from toy_envs, so that a worker with no encoder need not import torch."""

import torch
from torch import nn


class Noisy(nn.Module):
    """It has buffers, and draws random numbers."""

    def __init__(self, observation_space, claims=6, frozen_by=None):
        super().__init__()
        self.features_dim = claims
        first = nn.Linear(observation_space.shape[0], 6)
        self.layers = nn.Sequential(first, nn.BatchNorm1d(6), nn.Dropout(0.2))
        if frozen_by == "requires_grad":
            self.layers.requires_grad_(False)
        if frozen_by == "eval":
            self.layers.eval()

    def forward(self, observations):
        return self.layers(observations)


class Recurrent(nn.Module):
    """It reads the observation as a sequence, and notes the GRU's mode where gradients flow."""

    features_dim = 4
    modes_seen = set()  # noqa: RUF012

    def __init__(self, observation_space):
        super().__init__()
        self.gru = nn.GRU(1, 4, batch_first=True)

    def forward(self, observations):
        if torch.is_grad_enabled():
            self.modes_seen.add(self.gru.training)
        return self.gru(observations[..., None])[0][:, -1]

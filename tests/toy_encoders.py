"""Apart from toy_envs, so that a worker with no encoder need not import torch."""

from torch import nn


class Noisy(nn.Module):
    """It has buffers, and draws random numbers."""

    def __init__(self, observation_space, claims=6):
        super().__init__()
        self.features_dim = claims
        first = nn.Linear(observation_space.shape[0], 6)
        self.layers = nn.Sequential(first, nn.BatchNorm1d(6), nn.Dropout(0.2))

    def forward(self, observations):
        return self.layers(observations)

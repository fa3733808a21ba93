"""What a run has learned: its weights, Adam's moments and its normalisers."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from ppo_anneal.config.ppo import PPOConfig
from ppo_anneal.envs.interface import Interface
from ppo_anneal.errors import InputError
from ppo_anneal.ppo.architecture import GROUPS, Architecture, EncoderShape
from ppo_anneal.ppo.normalizers import CLIP, RunningMeanStd

ADAM_BETAS, ADAM_EPSILON = (0.9, 0.999), 1e-5
# A weight or a policy output beyond this counts as divergence. Actions are kept within it
# meanwhile, so that an environment is never blamed for a run's overflow.
LARGEST_VALUE = 1e6

Arrays = dict[str, dict[str, np.ndarray]]  # by section of a checkpoint, and name


class Agent:
    """An agent is a set of arrays, which the backends read and write in place."""

    def __init__(
        self,
        config: PPOConfig,
        interface: Interface,
        encoder: EncoderShape | None = None,
        features: int | None = None,
    ) -> None:
        """Make zeroed arrays. Give `features` if the inputs are more than an observation."""
        self.config, self.interface, self.heads = config, interface, interface.heads
        # An encoder's pictures stay bytes, and are not normalised.
        self.is_pixel = np.zeros(features or interface.features, bool)
        if encoder:
            for part in interface.observations.parts:
                self.is_pixel[part.columns] = part.is_picture
        self.pixels = int(self.is_pixel.sum())
        self.features = len(self.is_pixel) - self.pixels
        self.architecture = Architecture(config.network, self.features, self.heads, encoder)

        self.learned = np.zeros((3, self.architecture.size), np.float32)
        self.weights, self.first_moments, self.second_moments = self.learned
        self.adam_steps = np.zeros(len(GROUPS), np.float32)
        self.named_weights = self.architecture.views(self.weights)
        self.buffers: dict[str, np.ndarray] = {}  # an encoder's, such as batch norm's statistics
        self.observation_rms = RunningMeanStd(self.features)
        self.reward_rms = RunningMeanStd()  # of the discounted sum of past rewards
        # Constant returns would otherwise put the critic millions of deviations from its targets.
        unit = config.env.reward_unit
        self.value_rms = RunningMeanStd(min_relative_std=0.01, min_variance=1e-8 * unit**2)
        self.value_rms.variance[:] = unit**2  # until it has seen returns, the critic's 1 is a unit

    def network_inputs(
        self, observations: np.ndarray, learn: bool = False
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return normalised features, and pixels. With `learn`, the statistics move first."""
        pixels = observations.compress(self.is_pixel, axis=1).astype(np.uint8)
        features = observations.compress(~self.is_pixel, axis=1)
        if not self.config.env.normalize_observations:
            return features, pixels
        if learn:
            self.observation_rms.update(features)
        normalized = self.observation_rms.normalize(features).clip(-CLIP, CLIP)
        return normalized.astype(np.float32), pixels

    def scale_rewards(self, rewards: np.ndarray) -> np.ndarray:
        if not self.config.env.scales_rewards_as_it_goes:
            return rewards
        return (rewards / self.reward_rms.scalar()[1]).clip(-CLIP, CLIP)

    @property
    def value_scale(self) -> tuple[float, float]:
        """Return (mean, std), by which the critic's output × std + mean is in units of return."""
        return self.value_rms.scalar()

    def denormalize_values(self, values: np.ndarray) -> np.ndarray:
        mean, std = self.value_scale
        return values.astype(np.float64) * std + mean

    def popart_update(self, returns: np.ndarray) -> None:
        """Move the value statistics, and rescale the head so that its predictions do not move.

        This is PopArt (van Hasselt et al., 2016).
        """
        if not self.config.ppo.normalize_values:
            return
        old_mean, old_std = self.value_scale
        self.value_rms.update(returns.reshape(-1, 1))
        mean, std = self.value_scale
        weight, bias = (self.named_weights[f"value.head.{part}"] for part in ("weight", "bias"))
        weight *= old_std / std
        bias[:] = (bias.item() * old_std + old_mean - mean) / std

    def fit_value_level(self, errors: np.ndarray) -> None:
        """Move the critic's bias by its mean error, which is in units of return.

        Gradient steps would reach that level through the weights, and so overshoot in unfamiliar
        states, where activations are larger. Where rewards are costs, those states then look worst,
        and the policy learns to stay away from them.
        """
        self.named_weights["value.head.bias"] += errors.mean() / self.value_scale[1]

    def arrays(self) -> Arrays:
        """Return views of all the arrays, under the names that a checkpoint uses."""
        optimizers = {}
        for index, (group, place) in enumerate(self.architecture.groups.items()):
            if place.stop > place.start:
                optimizers[f"{group}.first"] = self.first_moments[place]
                optimizers[f"{group}.second"] = self.second_moments[place]
                optimizers[f"{group}.steps"] = self.adam_steps[index : index + 1]
        statistics = {
            "observations": self.observation_rms,
            "rewards": self.reward_rms,
            "values": self.value_rms,
        }
        return {
            "weights": self.named_weights,
            "buffers": self.buffers,
            "normalizers": {
                f"{name}.{part}": array
                for name, rms in statistics.items()
                for part, array in rms.arrays().items()
            },
            "optimizers": optimizers,
        }

    def _everything(self) -> list[np.ndarray]:
        statistics = (self.observation_rms, self.reward_rms, self.value_rms)
        held = (array for rms in statistics for array in (rms.moments, rms.count))
        return [self.learned, self.adam_steps, *held, *self.buffers.values()]

    def backup(self) -> list[np.ndarray]:
        return [array.copy() for array in self._everything()]

    def roll_back(self, backup: list[np.ndarray]) -> None:
        for array, saved in zip(self._everything(), backup, strict=True):
            array[...] = saved

    def load(self, checkpoint: Mapping[str, Any], optimizers: bool = False) -> None:
        for section, named in self.arrays().items():
            if section == "optimizers" and not optimizers:
                continue
            stored = checkpoint[section]
            for name in dict.fromkeys([*named, *stored]):
                has, needs = (
                    each[name].shape if name in each else None for each in (stored, named)
                )
                if has != needs:
                    raise InputError(
                        f"{checkpoint.get('source')} was made with other network settings: its"
                        f" {name} is {has or 'missing'}, and this network's is {needs or 'missing'}"
                    )
                named[name][...] = stored[name]

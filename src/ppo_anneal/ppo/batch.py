"""What one update learns from, and the settings that it learns with."""

from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from ppo_anneal.config.ppo import PPO
from ppo_anneal.envs.heads import Heads
from ppo_anneal.ppo.agent import Agent
from ppo_anneal.ppo.rollout import Collector, Rollout

MAX_LOG_RATIO = 30.0  # keeps the ratio finite, however far the policy has moved
ILLEGAL_LOGIT = -1e9  # finite, so that 0 × log 0 is 0 and gradients stay finite
KL_MARGIN = 1.5  # the KL stop fires at this multiple of ppo.target_kl, as in Stable-Baselines3

Metrics = dict[str, float | None]  # by the names that follow `train/`; None where undefined


class Hyperparameters(NamedTuple):
    """The values of one update, after the schedules. A limit that is off is infinite."""

    value_coef: float
    value_clip: float  # in units of return
    policy_lr: float
    value_lr: float
    entropy_coef: float
    clip_range: float
    gamma: float
    gae_lambda: float
    max_grad_norm: float
    target_kl: float
    policy_weight_decay: float
    value_weight_decay: float
    shared_weight_decay: float

    @classmethod
    def of(cls, ppo: PPO, **scheduled: float | None) -> "Hyperparameters":
        decays = {f"{group}_weight_decay": each for group, each in vars(ppo.weight_decay).items()}
        values: dict[str, Any] = vars(ppo) | decays | scheduled
        return cls(*[np.inf if values[key] is None else float(values[key]) for key in cls._fields])

    def in_critic_units(self, agent: Agent) -> "Hyperparameters":
        return self._replace(value_clip=self.value_clip / agent.value_scale[1])


class Batch(NamedTuple):
    """A batch has one row per sample. Values and returns are in the critic's normalised units."""

    observations: np.ndarray  # [features]
    pixels: np.ndarray  # [pixels]
    lstm_states: np.ndarray  # [state_size]: read only where a chunk starts
    episode_starts: np.ndarray  # the LSTM's state is cleared before these
    actions: np.ndarray  # [columns]
    action_masks: np.ndarray  # [outputs]
    action_noise: np.ndarray  # [outputs]
    head_mask: np.ndarray  # [heads]: 1 where the head gets credit
    entropy_weights: np.ndarray  # [heads]: its weight in the entropy bonus
    old_log_probs: np.ndarray  # [heads]
    old_values: np.ndarray
    advantages: np.ndarray
    returns: np.ndarray
    value_weights: np.ndarray  # of each squared error, which PPO leaves at 1


class Minibatches(NamedTuple):
    """The order in which an update takes a batch.

    The unit is a chunk: consecutive steps of one environment, which an LSTM replays together.
    Without an LSTM, a chunk is one sample.
    """

    permutations: np.ndarray  # [epochs, chunks]: the row at which each chunk starts
    size: int  # chunks per minibatch; the last of an epoch may have fewer
    chunk_steps: int
    stride: int  # rows from one step of a chunk to the next


def learning_rewards(collector: Collector, rollout: Rollout, gamma: float) -> np.ndarray:
    """Return the rewards to learn from, scaled as `normalize_rewards: true` asks if it is set."""
    agent = collector.agent
    if agent.config.env.scales_rewards_as_it_goes:
        history = []
        for env, running in enumerate(collector.discounted_rewards.tolist()):
            steps = zip(
                rollout.rewards[:, env].tolist(), rollout.done[:, env].tolist(), strict=True
            )
            for reward, done in steps:
                running = gamma * running + reward
                history.append(running)
                if done:
                    running = 0.0
            collector.discounted_rewards[env] = running
        agent.reward_rms.update(np.array(history)[:, None])
    return agent.scale_rewards(rollout.rewards)


def make_batch(
    agent: Agent, rollout: Rollout, advantages: np.ndarray, returns: np.ndarray
) -> Batch:
    """Flatten a rollout. `advantages` and `returns` are [steps, num_envs], in units of return."""
    count, ppo, (mean, std) = advantages.size, agent.config.ppo, agent.value_scale

    def rows(array: np.ndarray) -> np.ndarray:
        return array.reshape(count, *array.shape[2:])

    head_mask = agent.heads.head_mask(rows(rollout.actions))
    if not ppo.causal_credit:
        head_mask = np.ones_like(head_mask)
    episode_starts = np.zeros_like(rollout.done)
    episode_starts[1:] = rollout.done[:-1]
    return Batch(
        observations=rows(rollout.observations),
        pixels=rows(rollout.pixels),
        lstm_states=rows(rollout.lstm_states),
        episode_starts=rows(episode_starts),
        actions=rows(rollout.actions),
        action_masks=rows(rollout.action_masks),
        action_noise=rows(rollout.action_noise),
        head_mask=head_mask.astype(np.float32),
        entropy_weights=entropy_weights(agent.heads, ppo, head_mask, rows(rollout.action_masks)),
        old_log_probs=rows(rollout.log_probs),
        old_values=rows((returns - advantages - mean) / std).astype(np.float32),
        advantages=rows(advantages / agent.config.env.reward_unit).astype(np.float32),
        returns=rows((returns - mean) / std).astype(np.float32),
        value_weights=np.ones(count, np.float32),
    )


def entropy_weights(
    heads: Heads, ppo: PPO, head_mask: np.ndarray, action_masks: np.ndarray
) -> np.ndarray:
    """Weigh each entropy, [samples, heads]. An unused head, or one with no choice, gets 0."""
    weights = head_mask.astype(np.float32)
    for index, head in enumerate(heads.all):
        if head.name in ppo.entropy_weights:
            weights[:, index] *= ppo.entropy_weights[head.name]
        if ppo.normalize_entropy and not head.continuous:
            choices = action_masks[:, head.outputs].sum(-1)
            weights[:, index] *= (choices > 1) / np.log(np.maximum(choices, 2))
    return weights


def shuffle(collector: Collector, update: int) -> Minibatches:
    """Draw an order of the rollout's chunks for each epoch.

    Each chunk's first row gets random high bits, and a plain sort then shuffles them. That makes
    a whole update 3 to 4% faster than an argsort does.
    """
    config, num_envs = collector.agent.config, collector.envs.num_envs
    starts = _chunk_starts(collector.steps, config.chunk_steps, num_envs)
    low_bits = (1 << (collector.steps * num_envs).bit_length()) - 1
    bits = collector.stream("shuffling", update).bit_generator
    permutations = bits.random_raw((config.ppo.epochs, len(starts))).view(np.int64)
    permutations &= ~low_bits
    permutations |= starts
    permutations.sort(axis=1)
    permutations &= low_bits
    size = min(config.ppo.minibatch_size // config.chunk_steps, len(starts))
    return Minibatches(permutations, size, config.chunk_steps, num_envs)


@lru_cache(maxsize=1)
def _chunk_starts(steps: int, chunk_steps: int, num_envs: int) -> np.ndarray:
    """Return each chunk's first row. If they do not divide the rollout, the last two overlap."""
    first_steps = np.append(np.arange(0, steps - chunk_steps, chunk_steps), steps - chunk_steps)
    return (first_steps[:, None] * num_envs + np.arange(num_envs)).ravel()

"""Play whole episodes with frozen weights and normalisers."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ppo_anneal.analysis.table import Row
from ppo_anneal.envs.random_streams import environment_keys, stream
from ppo_anneal.envs.vec_env import Episode, VecEnv
from ppo_anneal.ppo.backend import Backend
from ppo_anneal.ppo.phases.reference import Rule
from ppo_anneal.ppo.rollout import Actor, Rollout, draw_sampling_noise, take_step
from ppo_anneal.ppo.run_spec import RunSpec

KEYS_PER_DRAW = 4
NOISE_STEPS = 16  # steps for which sampling noise is drawn at a time


class Episodes(NamedTuple):
    """This says which episodes to play, and how."""

    purpose: str  # each has episodes of its own
    total: int
    deterministic: bool  # greedy actions, or else sampled ones
    max_steps: int  # of one episode


@dataclass
class RuleActor:
    """This actor lets the user's rule choose the actions of the copies that are `live`."""

    rule: Rule
    live: np.ndarray

    def act(
        self, rollout: Rollout, t: int, envs: VecEnv, lstm_state: np.ndarray, training: bool
    ) -> None:
        rollout.actions[t] = self.rule.actions(envs, self.live)


def open_envs(
    spec: RunSpec, backend: Backend, purpose: str, episodes: int, uses_episode_info: bool
) -> VecEnv:
    """Make the copies that play a round. Python gets few, since only whole rounds resume."""
    env, most = spec.config.env, 64 if spec.steps_in_kernel else 4
    if env.max_instances and not spec.steps_in_kernel:
        # During training, the run's own copies take up the rest.
        most = min(most, env.num_envs) if spec.phase == "evaluate" else 1
    envs = spec.make_envs(backend.agent.interface, min(episodes, most), purpose)
    envs.reports_episodes = uses_episode_info
    return envs


def play_episodes(
    spec: RunSpec,
    backend: Backend,
    envs: VecEnv,
    episodes: Episodes,
    first: int = 0,
    rule: Rule | None = None,
) -> list[Row]:
    """Play all the episodes from number `first` on, and return a row for each."""
    rows: list[Row] = []
    while first + len(rows) < episodes.total:
        rows += play_round(spec, backend, envs, episodes, first + len(rows), rule)
    return rows


def play_round(
    spec: RunSpec,
    backend: Backend,
    envs: VecEnv,
    episodes: Episodes,
    first: int,
    rule: Rule | None = None,
) -> list[Row]:
    """Play the episodes from number `first` on, one in each copy, so that short ones count once.

    An episode's seed and sampling noise depend on its number alone. A `rule` plays in place of
    the backend's policy.
    """
    purpose, agent = episodes.purpose, backend.agent
    numbers = range(first, min(first + envs.num_envs, episodes.total))
    draws = {
        draw: environment_keys(spec.seed, purpose, KEYS_PER_DRAW, draw)
        for draw in {number // KEYS_PER_DRAW for number in numbers}
    }
    generators = []  # without noise, actions are greedy
    if not episodes.deterministic:
        generators = [stream(spec.seed, f"{purpose} actions", number) for number in numbers]
    rollout = Rollout.empty(agent, NOISE_STEPS, envs.num_envs)
    lstm_state = np.zeros((envs.num_envs, agent.architecture.state_size), np.float32)
    live, ended = np.arange(envs.num_envs) < len(numbers), dict[int, Episode]()
    actor: Actor = RuleActor(rule, live) if rule else backend.actor()
    with spec.env_error_context(purpose):
        envs.set_attributes(spec.config.env.attributes_at(1.0))
        envs.begin_rollout(draws[first // KEYS_PER_DRAW][0] % 2**31)
        envs.reset([draws[number // KEYS_PER_DRAW][number % KEYS_PER_DRAW] for number in numbers])
        envs.finished.clear()
        for step in range(episodes.max_steps):
            t = step % NOISE_STEPS
            if t == 0:
                for env, generator in enumerate(generators):
                    draw_sampling_noise(agent.heads, generator, rollout.sampling_noise[:, env])
            take_step(actor, rollout, t, envs, lstm_state, step, live)
            if lstm_state.size:  # a game may go on after the run's episode has ended
                lstm_state[envs.terminated | envs.truncated] = 0
            while envs.finished:
                episode = envs.finished.pop()
                if live[episode.env]:
                    ended[episode.env], live[episode.env] = episode, False
            if len(ended) == len(numbers):
                break
    rows = []
    for env, number in enumerate(numbers):
        _, total_reward, length, metrics = ended.get(env) or envs.unfinished(env)
        row = {
            "episode": number,
            "return": total_reward,
            "length": length,
            "capped": env not in ended,
        }
        rows.append(row | {f"info/{key}": metrics.get(key) for key in spec.config.env.metrics})
    return rows

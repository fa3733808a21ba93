"""Play held-out episodes with frozen weights and normalisers."""

import json
from contextlib import closing

import numpy as np

from ppo_anneal.envs.random_streams import environment_keys, stream
from ppo_anneal.envs.vec_env import Episode, VecEnv
from ppo_anneal.ppo.backend import Backend
from ppo_anneal.ppo.checkpoint import decode
from ppo_anneal.ppo.rollout import Rollout, act_and_step, draw_sampling_noise
from ppo_anneal.ppo.run_spec import RunSpec
from ppo_anneal.trainers.protocol import Blobs, Row

KEYS_PER_DRAW = 4
NOISE_STEPS = 16  # steps for which sampling noise is drawn at a time


class Evaluation:
    """It has a `TrainingPhase`'s methods. A step plays one episode in each of its environments.

    If the parent has a best checkpoint, that plays the same episodes.
    """

    deterministic = True

    def __init__(self, spec: RunSpec, parent: Blobs, saved: Blobs) -> None:
        self.spec, self.notes = spec, list[str]()
        self.backends = {}
        for name, data in parent.items():
            start = decode(data, "the trained checkpoint")
            self.backends[name] = spec.make_backend(spec.interface(start))
            self.backends[name].agent.load(start)
            if name == "checkpoint":
                self.diverged = bool(start["diverged"])
                uses_episode_info = start.get("trainer", {}).get("whole_games", False)
        self.played = json.loads(saved["state"])["episodes"] if saved else 0
        limit = spec.config.env.num_envs if spec.config.env.max_instances else None
        self.envs = _open(spec, self.backends["checkpoint"], "evaluate", limit)
        self.envs.reports_episodes = uses_episode_info

    @property
    def finished(self) -> bool:
        return self.played >= self.spec.config.evaluate.episodes

    def step(self) -> list[Row]:
        played = {
            name: play_round(self.spec, backend, self.envs, "evaluate", self.played)
            for name, backend in self.backends.items()
        }
        rows = played["checkpoint"]
        for row, best in zip(rows, played.get("best", ()), strict=False):
            row["best_return"] = best["return"]
        self.played += len(rows)
        return rows

    def blobs(self) -> Blobs:
        return {"state": json.dumps({"episodes": self.played, "diverged": self.diverged}).encode()}

    def close(self) -> None:
        self.envs.close()


def evaluate_during_training(spec: RunSpec, backend: Backend, uses_episode_info: bool) -> list[Row]:
    """Always the same episodes, and never those of the final evaluation, which they would bias."""
    rows: list[Row] = []
    limit = 1 if spec.config.env.max_instances else None
    with closing(_open(spec, backend, "validate", limit)) as envs:
        envs.reports_episodes = uses_episode_info
        while len(rows) < spec.config.evaluate.episodes:
            rows += play_round(spec, backend, envs, "validate", len(rows))
    return rows


def _open(spec: RunSpec, backend: Backend, purpose: str, limit: int | None) -> VecEnv:
    # Rounds of an environment that steps in Python are kept short, as they are what resumes.
    most = 64 if spec.steps_in_kernel else min(limit or 4, 4)
    num_envs = min(spec.config.evaluate.episodes, most)
    return spec.make_envs(backend.agent.interface, num_envs, purpose)


def play_round(
    spec: RunSpec, backend: Backend, envs: VecEnv, purpose: str, first: int
) -> list[Row]:
    """The episodes from number `first` on, one per environment, so that short ones count once.

    An episode's seed and sampling noise depend on its number alone.
    """
    settings, agent, actor = spec.config.evaluate, backend.agent, backend.actor()
    numbers = range(first, min(first + envs.num_envs, settings.episodes))
    draws = {
        draw: environment_keys(spec.seed, purpose, KEYS_PER_DRAW, draw)
        for draw in {number // KEYS_PER_DRAW for number in numbers}
    }
    sampled = () if settings.deterministic else numbers
    generators = [stream(spec.seed, f"{purpose} actions", number) for number in sampled]
    rollout = Rollout.empty(agent, NOISE_STEPS, envs.num_envs)
    lstm_state = np.zeros((envs.num_envs, agent.architecture.state_size), np.float32)
    live, ended = np.arange(envs.num_envs) < len(numbers), dict[int, Episode]()
    with spec.env_error_context(purpose):
        envs.set_attributes(spec.config.env.attributes_at(1.0))
        envs.begin_rollout(draws[first // KEYS_PER_DRAW][0] % 2**31)
        envs.reset([draws[number // KEYS_PER_DRAW][number % KEYS_PER_DRAW] for number in numbers])
        envs.finished.clear()
        for step in range(settings.max_episode_steps):
            t = step % NOISE_STEPS
            if t == 0:
                for env, generator in enumerate(generators):
                    draw_sampling_noise(agent.heads, generator, rollout.sampling_noise[:, env])
            act_and_step(actor, rollout, t, envs, lstm_state, spec.seed, step, live)
            if lstm_state.size:  # a game may go on after the learner's episode has ended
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

"""Play held-out episodes with frozen weights and normalisers."""

import json
from contextlib import closing

import numpy as np

from ppo_anneal.agent.backend import Backend
from ppo_anneal.agent.checkpoint import decode
from ppo_anneal.agent.rollout import Rollout, act_and_step, draw_sampling_noise
from ppo_anneal.envs.vec_env import Episode, VecEnv
from ppo_anneal.settings.streams import environment_keys, stream
from ppo_anneal.training.recipe import Blobs, Recipe, Row

KEYS_PER_DRAW = 4
NOISE_STEPS = 16  # steps for which sampling noise is drawn at a time


class Evaluator:
    """It has a `Trainer`'s methods. A step plays one episode in each of its environments.

    If the parent has a best checkpoint, that plays the same episodes.
    """

    repeats = True

    def __init__(self, recipe: Recipe, parent: Blobs, saved: Blobs) -> None:
        self.recipe, self.notes = recipe, list[str]()
        self.backends = {}
        for name, data in parent.items():
            start = decode(data, "the trained checkpoint")
            self.backends[name] = recipe.make_backend(recipe.interface(start))
            self.backends[name].agent.load(start)
            if name == "checkpoint":
                self.diverged = bool(start["diverged"])
                whole_games = start.get("trainer", {}).get("whole_games", False)
        self.played = json.loads(saved["state"])["episodes"] if saved else 0
        limit = recipe.config.env.max_instances and recipe.config.env.num_envs
        self.envs = _open(recipe, self.backends["checkpoint"], "evaluate", limit)
        self.envs.reports_episodes = whole_games

    @property
    def finished(self) -> bool:
        return self.played >= self.recipe.config.evaluate.episodes

    def step(self) -> list[Row]:
        played = {
            name: play_round(self.recipe, backend, self.envs, "evaluate", self.played)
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


def evaluate_during_training(recipe: Recipe, backend: Backend, whole_games: bool) -> list[Row]:
    """Always the same episodes, and never those of the final evaluation, which they would bias."""
    rows: list[Row] = []
    limit = recipe.config.env.max_instances and 1
    with closing(_open(recipe, backend, "validate", limit)) as envs:
        envs.reports_episodes = whole_games
        while len(rows) < recipe.config.evaluate.episodes:
            rows += play_round(recipe, backend, envs, "validate", len(rows))
    return rows


def _open(recipe: Recipe, backend: Backend, purpose: str, limit: int | None) -> VecEnv:
    # Rounds of an environment that steps in Python are kept short, as they are what resumes.
    most = 64 if recipe.steps_in_kernel else min(limit or 4, 4)
    num_envs = min(recipe.config.evaluate.episodes, most)
    return recipe.make_envs(backend.agent.interface, num_envs, purpose)


def play_round(
    recipe: Recipe, backend: Backend, envs: VecEnv, purpose: str, first: int
) -> list[Row]:
    """The episodes from number `first` on, one per environment, so that short ones count once.

    An episode's seed and sampling noise depend on its number alone.
    """
    settings, agent, actor = recipe.config.evaluate, backend.agent, backend.actor()
    numbers = range(first, min(first + envs.num_envs, settings.episodes))
    draws = {
        draw: environment_keys(recipe.seed, purpose, KEYS_PER_DRAW, draw)
        for draw in {number // KEYS_PER_DRAW for number in numbers}
    }
    sampled = () if settings.deterministic else numbers
    generators = [stream(recipe.seed, f"{purpose} actions", number) for number in sampled]
    rollout = Rollout.empty(agent, NOISE_STEPS, envs.num_envs)
    lstm_state = np.zeros((envs.num_envs, agent.architecture.state_size), np.float32)
    live, ended = np.arange(envs.num_envs) < len(numbers), dict[int, Episode]()
    with recipe.blaming(purpose):
        envs.set_attributes(recipe.config.env.attributes_at(1.0))
        envs.begin_rollout(draws[first // KEYS_PER_DRAW][0] % 2**31)
        envs.reset([draws[number // KEYS_PER_DRAW][number % KEYS_PER_DRAW] for number in numbers])
        envs.finished.clear()
        for step in range(settings.max_episode_steps):
            t = step % NOISE_STEPS
            for env, generator in enumerate(generators if t == 0 else ()):
                draw_sampling_noise(agent.heads, generator, rollout.sampling_noise[:, env])
            act_and_step(actor, rollout, t, envs, lstm_state, recipe.seed, step, live)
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
        rows.append(row | {f"info/{key}": metrics.get(key) for key in recipe.config.env.metrics})
    return rows

"""Score episodes on the user's terms: below `train_wrappers`, and by `info` where it says more."""

import math
from collections.abc import Callable, Mapping
from typing import Any

import gymnasium

from ppo_anneal.envs.contract import as_number, unpack_step
from ppo_anneal.envs.vec_env import Episode
from ppo_anneal.errors import InputError

Recorder = Callable[[], tuple[float, int]]  # gives the return and length of the game so far


class Tally:
    """A tally keeps the score of one environment's current episode.

    Where `info["episode"]` reports returns, an episode is a whole game. A wrapper may end the
    run's episode sooner, as at each lost life, and the game goes on after that reset.
    """

    def __init__(self, env: int, metrics: Mapping[str, str], finished: list[Episode]) -> None:
        self.env, self.metrics, self.finished = env, metrics, finished
        self.reports_episodes = False
        self.cut_episodes = 0  # those that `train_wrappers` ended, which have no true return
        self.recorder: Recorder | None = None
        self.clear()

    def clear(self) -> None:
        self.total_reward, self.length, self.done = 0.0, 0, False
        self._seen: dict[str, tuple[float, int, float]] = {}  # sum, count and last value

    def add(self, reward: float, terminated: bool, truncated: bool, info: Any) -> None:
        self.total_reward += reward
        self.length += 1
        for key in self.metrics:
            if info.get(key) is not None:
                value = as_number(info[key], f"info[{key!r}], which env.metrics names,")
                total, count, _ = self._seen.get(key, (0.0, 0, 0.0))
                self._seen[key] = (total + value, count + 1, value)
        if terminated or truncated:
            self.done, report = True, info.get("episode")
            if isinstance(report, Mapping) and "r" in report:
                self.reports_episodes = True
                length = as_number(report.get("l", self.length), "info['episode']['l']")
                self.finish(as_number(report["r"], "info['episode']['r']"), int(length))
            elif not self.recorder and (truncated or not self.reports_episodes):
                self.finish(self.total_reward, self.length)

    def so_far(self) -> Episode:
        total, length = self.recorder() if self.recorder else (self.total_reward, self.length)
        metrics = {
            key: {"sum": added, "mean": added / count, "last": last}[self.metrics[key]]
            for key, (added, count, last) in self._seen.items()
        }
        # A NaN leaves the episode without that metric, since skipping it would flatter a sum.
        metrics = {key: value for key, value in metrics.items() if not math.isnan(value)}
        return Episode(self.env, total, length, metrics)

    def finish(self, total_reward: float, length: int) -> None:
        episode = Episode(self.env, total_reward, length, self.so_far().metrics)
        for name, value in {"episode return": total_reward, **episode.metrics}.items():
            if not math.isfinite(value):
                raise InputError(f"the {name} in its info is {value}: it must be finite")
        self.finished.append(episode)
        self.clear()


class Scorekeeper(gymnasium.Wrapper):
    """This wrapper lies between `wrappers` and `train_wrappers`, and only keeps the score."""

    def __init__(self, env: gymnasium.Env, tally: Tally) -> None:
        super().__init__(env)
        self.tally = tally
        tally.recorder = _recorder_in(env)

    def step(self, action: Any) -> tuple[Any, ...]:
        _, reward, terminated, truncated, info = result = unpack_step(self.env.step(action))
        self.tally.add(reward, terminated, truncated, info)
        return result

    def reset(self, **kwargs: Any) -> Any:
        tally = self.tally
        before = tally.so_far()
        result = self.env.reset(**kwargs)
        game_goes_on = tally.recorder()[1] > 0 if tally.recorder else tally.done
        if tally.length and not game_goes_on:
            if tally.done:
                tally.finish(before.total_reward, before.length)
            else:
                tally.cut_episodes += 1
                tally.clear()
        tally.done = False
        return result


def _recorder_in(env: Any) -> Recorder | None:
    """Find the outermost wrapper, Gymnasium's or Stable-Baselines3's, that reports episodes."""
    while isinstance(env, gymnasium.Wrapper):
        layer: Any = env
        if getattr(layer, "_stats_key", None) == "episode":
            return lambda: (as_number(layer.episode_returns, "reward"), layer.episode_lengths)
        if type(layer).__name__ == "Monitor" and hasattr(layer, "rewards"):
            return lambda: (float(sum(layer.rewards)), len(layer.rewards))
        env = layer.env
    return None

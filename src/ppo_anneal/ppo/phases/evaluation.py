"""Score a trained policy on held-out episodes, acting as it will when it is shipped."""

import json
from contextlib import ExitStack, closing
from dataclasses import replace

from ppo_anneal.analysis.table import Row
from ppo_anneal.config.run_config import AUTO
from ppo_anneal.envs.global_random import seed_globals
from ppo_anneal.envs.vec_env import VecEnv
from ppo_anneal.outputs.layout import Blobs
from ppo_anneal.ppo.backend import Backend
from ppo_anneal.ppo.checkpoint import decode
from ppo_anneal.ppo.phases.action_choice import acts_greedily
from ppo_anneal.ppo.phases.episodes import Episodes, open_envs, play_episodes, play_round
from ppo_anneal.ppo.phases.reference import Rule
from ppo_anneal.ppo.run_spec import RunSpec


class Evaluation:
    """The phase `evaluate`. Each step plays one episode in each copy of the environment.

    If training kept a best checkpoint, that plays the same episodes. So does the user's own rule.
    """

    deterministic = True

    def __init__(self, spec: RunSpec, parent: Blobs, saved: Blobs) -> None:
        self.spec, self.notes, settings = spec, list[str](), spec.config.evaluate
        self.backends, self.episodes = {}, {}
        for name, data in parent.items():
            start = decode(data, "the trained checkpoint")
            self.backends[name] = spec.make_backend(spec.interface(start))
            self.backends[name].agent.load(start)
            greedy = acts_greedily(start, settings.deterministic)
            self.episodes[name] = Episodes(
                "evaluate", settings.episodes, greedy, settings.max_episode_steps
            )
            if name == "checkpoint":
                if not greedy and settings.deterministic == AUTO:
                    self.notes.append(
                        "some seeds did clearly better with sampled actions than with greedy ones,"
                        " so they are scored, played and exported that way"
                    )
                uses_episode_info = start.get("trainer", {}).get("whole_games", False)
        self.played = json.loads(saved["state"])["episodes"] if saved else 0
        self.envs = open_envs(
            spec, self.backends["checkpoint"], "evaluate", settings.episodes, uses_episode_info
        )

    @property
    def finished(self) -> bool:
        return self.played >= self.spec.config.evaluate.episodes

    def step(self) -> list[Row]:
        played = {
            name: play_round(self.spec, backend, self.envs, self.episodes[name], self.played)
            for name, backend in self.backends.items()
        }
        rows = played["checkpoint"]
        for row in rows:
            row["sampled"] = not self.episodes["checkpoint"].deterministic
        for row, best in zip(rows, played.get("best", ()), strict=False):
            row["best_return"] = best["return"]
        if self.spec.reference:
            backend, episodes = self.backends["checkpoint"], self.episodes["checkpoint"]
            this_round = episodes._replace(total=self.played + len(rows))
            by_rule = reference_columns(self.spec, backend, self.envs, this_round, self.played)
            rows = [row | columns for row, columns in zip(rows, by_rule, strict=True)]
        self.played += len(rows)
        return rows

    def blobs(self) -> Blobs:
        return {"state": json.dumps({"episodes": self.played}).encode()}

    def close(self) -> None:
        self.envs.close()


def reference_columns(
    spec: RunSpec, backend: Backend, envs: VecEnv, episodes: Episodes, first: int = 0
) -> list[Row]:
    """Let the user's rule play the episodes, and return its return and metrics in each."""
    rule = Rule(spec.reference)
    with ExitStack() as stack:
        if rule.takes_env and spec.steps_in_kernel:
            # Compiled copies are no objects that a rule could read. Python's take the same steps.
            in_python = replace(spec, backend="torch")
            envs = open_envs(in_python, backend, episodes.purpose, episodes.total - first, False)
            stack.enter_context(closing(envs))
        seed_globals(spec.seed)  # the rule may draw from them
        rows = play_episodes(spec, backend, envs, episodes, first, rule)
    names = ["return", *(f"info/{key}" for key in spec.config.env.metrics)]
    return [{f"reference_{name}": row[name] for name in names} for row in rows]

"""Score a trained policy on held-out episodes, acting as it will when it is shipped."""

import json

from ppo_anneal.analysis.table import Row
from ppo_anneal.config.run_config import AUTO
from ppo_anneal.outputs.layout import Blobs
from ppo_anneal.ppo.checkpoint import acts_greedily, carried, decode
from ppo_anneal.ppo.phases.episodes import Episodes
from ppo_anneal.ppo.run_spec import RunSpec


class Evaluation:
    """The phase `evaluate`. Each step plays one episode in each copy of the environment.

    If training kept a best checkpoint, that plays the same episodes. So does the user's own rule.
    """

    deterministic = True

    def __init__(self, spec: RunSpec, parent: Blobs, saved: Blobs) -> None:
        self.spec, self.notes, settings = spec, list[str](), spec.config.evaluate
        starts = {name: decode(data, "the trained checkpoint") for name, data in parent.items()}
        self.backends = {name: spec.load(start).actor() for name, start in starts.items()}
        self.greedy = {
            name: acts_greedily(start, settings.deterministic) for name, start in starts.items()
        }
        if not self.greedy["checkpoint"] and settings.deterministic == AUTO:
            self.notes.append(
                "some seeds did clearly better with sampled actions than with greedy ones,"
                " so they are scored, played and exported that way"
            )
        self.played = json.loads(saved["state"])["episodes"] if saved else 0
        agent = self.backends["checkpoint"].agent
        whole_games = carried(starts["checkpoint"], "whole_games")
        self.episodes = Episodes(
            spec, agent, "evaluate", settings.episodes, settings.max_episode_steps, whole_games
        )

    @property
    def finished(self) -> bool:
        return self.played >= self.spec.config.evaluate.episodes

    def step(self) -> list[Row]:
        remaining = range(self.played, self.spec.config.evaluate.episodes)
        numbers = remaining[: self.episodes.envs.num_envs]
        played = {
            name: self.episodes.play(backend, self.greedy[name], numbers)
            for name, backend in self.backends.items()
        }
        rows = [row | {"sampled": not self.greedy["checkpoint"]} for row in played["checkpoint"]]
        for row, best in zip(rows, played.get("best", ()), strict=False):
            row["best_return"] = best["return"]
        if self.spec.reference:
            by_rule = self.episodes.reference_columns(numbers)
            rows = [row | columns for row, columns in zip(rows, by_rule, strict=True)]
        self.played += len(rows)
        return rows

    def blobs(self) -> Blobs:
        return {"state": json.dumps({"episodes": self.played}).encode()}

    def close(self) -> None:
        self.episodes.close()

"""Score a trained policy on held-out episodes, acting as it will when it is shipped."""

import json

from ppo_anneal.analysis.table import Row
from ppo_anneal.config.run_config import AUTO
from ppo_anneal.envs.global_random import seed_globals
from ppo_anneal.outputs.layout import Blobs
from ppo_anneal.ppo.checkpoint import decode
from ppo_anneal.ppo.phases.action_choice import acts_greedily
from ppo_anneal.ppo.phases.episodes import Episodes, open_envs, play_round
from ppo_anneal.ppo.phases.reference import RuleActor
from ppo_anneal.ppo.run_spec import RunSpec


class Evaluation:
    """It has a `TrainingPhase`'s methods. A step plays one episode in each of its environments.

    If the parent has a best checkpoint, that plays the same episodes. So does the user's own rule.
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
                self.diverged = bool(start["diverged"])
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
            seed_globals(self.spec.seed)  # the rule may draw from them
            backend, episodes = self.backends["checkpoint"], self.episodes["checkpoint"]
            rule = RuleActor(self.spec.reference)
            by_rule = play_round(self.spec, backend, self.envs, episodes, self.played, rule)
            for row, reference in zip(rows, by_rule, strict=True):
                row["reference_return"] = reference["return"]
        self.played += len(rows)
        return rows

    def blobs(self) -> Blobs:
        return {"state": json.dumps({"episodes": self.played, "diverged": self.diverged}).encode()}

    def close(self) -> None:
        self.envs.close()

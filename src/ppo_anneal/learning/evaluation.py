"""Play held-out episodes with frozen weights and normalisers."""

from collections.abc import Sequence

import numpy as np

from ppo_anneal.envs.interface import Interface
from ppo_anneal.envs.making import is_batched
from ppo_anneal.learning.acting import draw_choices
from ppo_anneal.learning.agents import Agents, by_copy
from ppo_anneal.learning.checkpoint import Checkpoint, load_learner
from ppo_anneal.learning.environments import Environments
from ppo_anneal.learning.population import Population, Row
from ppo_anneal.settings.streams import stream


class Evaluation:
    """Runs in rounds. In a round each copy plays one episode, so short ones count only once."""

    def __init__(self, population: Population, rounds_done: int = 0) -> None:
        self.population, self.settings = population, population.shape.evaluate
        self.agents = Agents(
            population.shape, population.interface, len(population), population.device
        )
        # Rounds of an environment that steps in Python are kept short, as they are what resumes.
        copies = min(self.settings.episodes, 50 if is_batched(population.shape.env) else 4)
        self.envs = Environments(population, "evaluate", copies, progress=1.0)
        self.update = rounds_done
        self.results: dict[int, bytes] = {}
        self.notes: list[str] = []

    def start(self, starts: Sequence[Checkpoint]) -> None:
        for learner, start in enumerate(starts):
            self.population.interface.require_same(Interface(start["interface"]), start["source"])
            load_learner(self.agents.tensors(), learner, start)

    def advance(self) -> dict[int, list[Row]]:
        envs, learners, first = self.envs, len(self.population), self.update * self.envs.copies
        count = min(envs.copies, self.settings.episodes - first)
        envs.live = np.tile(np.arange(envs.copies) < count, learners)
        envs.reset(self.update)
        generators = [
            stream(seed, "evaluate actions", self.update) for seed in self.population.seeds
        ]
        returns, lengths = np.zeros(len(envs.live)), np.zeros(len(envs.live), int)
        state, never = self.agents.blank_state(envs.copies), np.zeros((learners, envs.copies), bool)
        for _ in range(self.settings.max_episode_steps):
            prediction = self.agents.predict(self.agents.normalize(envs.observations), state, never)
            state, draws = prediction.state, None
            if not self.settings.deterministic:
                draws = np.concatenate(
                    [draw_choices(envs.heads, own, envs.copies) for own in generators]
                )
            *_, transition = envs.play(by_copy(prediction.outputs), draws)
            returns += np.where(envs.live, transition.rewards, 0)
            lengths += envs.live
            envs.live &= ~(transition.terminated | transition.truncated)
            if not envs.live.any():
                break

        self.update += 1
        if first + count == self.settings.episodes:
            self.results = dict.fromkeys(range(learners), b"")
        played = [
            {
                "episode": first + copy % envs.copies,
                "return": total,
                "length": length,
                "capped": capped,
            }
            for copy, (total, length, capped) in enumerate(
                zip(returns.tolist(), lengths.tolist(), envs.live.tolist(), strict=True)
            )
        ]
        return {learner: played[learner * envs.copies :][:count] for learner in range(learners)}

    def snapshot(self, learner: int) -> bytes:
        """Nothing: the number of rounds done is all there is to resume from."""
        return b""

    def close(self) -> None:
        self.envs.batch.close()

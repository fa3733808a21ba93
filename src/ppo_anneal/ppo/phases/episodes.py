"""Play whole episodes with frozen weights and normalisers."""

from contextlib import closing
from dataclasses import replace

import numpy as np

from ppo_anneal.analysis.table import Row
from ppo_anneal.envs.random_streams import environment_keys, seed_globals, stream
from ppo_anneal.envs.vec_env import Episode
from ppo_anneal.ppo.agent import Agent
from ppo_anneal.ppo.phases.reference import Rule
from ppo_anneal.ppo.rollout import Actor, Rollout, draw_sampling_noise, take_step
from ppo_anneal.ppo.run_spec import RunSpec

KEYS_PER_DRAW = 4
NOISE_STEPS = 16  # steps for which sampling noise is drawn at a time
EPISODE_COUNTS = (8, 16, 32, 64)  # at which greedy and sampled actions are compared
CLEAR_LEAD, POSSIBLE_LEAD = 3.0, 1.0  # of sampling, in standard errors


class Episodes:
    """The numbered episodes of one purpose, and the environments that play them.

    An episode's seed and sampling noise depend on its number alone, so all actors meet the same.
    """

    def __init__(
        self,
        spec: RunSpec,
        agent: Agent,
        purpose: str,
        at_once: int,
        max_steps: int,
        whole_games: bool,
    ) -> None:
        """`whole_games` says that `info["episode"]` is known to give the returns."""
        self.spec, self.agent, self.purpose, self.max_steps = spec, agent, purpose, max_steps
        # Python gets few copies, since only whole rounds resume.
        env, most = spec.config.env, 64 if spec.steps_in_kernel else 4
        if env.max_instances and not spec.steps_in_kernel:
            # During training, the run's own copies take up the rest.
            most = min(most, env.num_envs) if spec.phase == "evaluate" else 1
        self.envs = spec.make_envs(agent.interface, min(at_once, most), purpose)
        self.envs.reports_episodes = whole_games

    def close(self) -> None:
        self.envs.close()

    def play(self, actor: Actor, greedy: bool, numbers: range) -> list[Row]:
        """Play the episodes with these numbers, and return a row for each."""
        rows, size = list[Row](), self.envs.num_envs
        for first in range(0, len(numbers), size):
            rows += self._play_round(actor, greedy, numbers[first : first + size])
        return rows

    def returns(self, actor: Actor, greedy: bool, numbers: range) -> list[float]:
        return [row["return"] for row in self.play(actor, greedy, numbers)]

    def reference_columns(self, numbers: range) -> list[Row]:
        """Let the user's rule play the episodes, and return its return and metrics in each."""
        spec, rule = self.spec, Rule(self.spec.reference)
        if rule.takes_env and spec.steps_in_kernel:
            # Compiled copies are no objects that a rule could read. Python's take the same steps.
            in_python, count = replace(spec, backend="torch"), len(numbers)
            same = Episodes(in_python, self.agent, self.purpose, count, self.max_steps, False)
            with closing(same):
                return same.reference_columns(numbers)
        seed_globals(spec.seed)  # the rule may draw from them
        rows = self.play(rule, True, numbers)
        names = ["return", *(f"info/{key}" for key in spec.config.env.metrics)]
        return [{f"reference_{name}": row[name] for name in names} for row in rows]

    def _play_round(self, actor: Actor, greedy: bool, numbers: range) -> list[Row]:
        """Play one episode in each copy, so that short ones count once."""
        spec, agent, envs, purpose = self.spec, self.agent, self.envs, self.purpose
        draws = {
            draw: environment_keys(spec.seed, purpose, KEYS_PER_DRAW, draw)
            for draw in {number // KEYS_PER_DRAW for number in numbers}
        }
        keys = [draws[number // KEYS_PER_DRAW][number % KEYS_PER_DRAW] for number in numbers]
        generators = []  # without noise, actions are greedy
        if not greedy:
            generators = [stream(spec.seed, f"{purpose} actions", number) for number in numbers]
        rollout = Rollout.empty(agent, NOISE_STEPS, envs.num_envs)
        lstm_state = np.zeros((envs.num_envs, agent.architecture.state_size), np.float32)
        live, ended = np.arange(envs.num_envs) < len(numbers), dict[int, Episode]()
        with spec.env_error_context(purpose):
            envs.set_attributes(spec.config.env.attributes_at(1.0))
            envs.begin_rollout(draws[numbers[0] // KEYS_PER_DRAW][0] % 2**31)
            envs.reset(keys)
            envs.finished.clear()
            for step in range(self.max_steps):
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
            _, total, length, metrics = ended.get(env) or envs.unfinished(env)
            row = {"episode": number, "return": total, "length": length, "capped": env not in ended}
            rows.append(row | {f"info/{key}": metrics.get(key) for key in spec.config.env.metrics})
        return rows


def sampling_is_better(episodes: Episodes, actor: Actor, training_return: float) -> bool:
    """Play greedily and by sampling from the same starts, until it is clear which does better.

    PPO optimises the sampled policy. Its greedy form is usually as good or better, but it can fail
    outright: where states look alike and need different actions, it walks in circles. Training
    samples too, so a greedy policy that reaches its `training_return` needs no more test.
    """
    greedy, sampled = list[float](), list[float]()
    for count in EPISODE_COUNTS:
        numbers = range(len(greedy), count)
        greedy += episodes.returns(actor, True, numbers)
        if np.mean(greedy) >= training_return:
            return False
        sampled += episodes.returns(actor, False, numbers)
        gains = np.subtract(sampled, greedy)
        standard_error = gains.std(ddof=1) / np.sqrt(count)
        if gains.mean() <= POSSIBLE_LEAD * standard_error:
            return False
        if gains.mean() > CLEAR_LEAD * standard_error:
            return True
    return False

"""Make an environment repeat although it draws from `np.random` or `random`."""

import random
from collections.abc import Callable
from typing import Any

import gymnasium
import numpy as np
from numpy.random import mtrand


def seed_globals(seed: int) -> None:
    np.random.seed(seed)
    random.seed(seed)


def global_state() -> tuple[Any, ...]:
    _, words, *position = np.random.get_state()
    return np.asarray(words).tobytes(), position, random.getstate()


class PrivateRandom(gymnasium.Wrapper):
    """This wrapper gives an environment its own global generators, seeded for each episode."""

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        self._numpy, self._python = np.random.MT19937(seed), random.Random(seed).getstate()
        return self._call(lambda: self.env.reset(seed=seed, options=options))

    def step(self, action: Any) -> Any:
        return self._call(lambda: self.env.step(action))

    def _call(self, method: Callable[[], Any]) -> Any:
        outer = mtrand.get_bit_generator()
        mtrand.set_bit_generator(self._numpy)
        random.setstate(self._python)
        try:
            return method()
        finally:
            self._python = random.getstate()
            mtrand.set_bit_generator(outer)

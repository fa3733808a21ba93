"""An environment whose one-hot observation is 100,000 wide."""

import gymnasium


class ManyStates(gymnasium.Env):
    observation_space = gymnasium.spaces.Discrete(100_000)
    action_space = gymnasium.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.step(0)[0], {}

    def step(self, action):
        return int(self.np_random.integers(100_000)), float(action), False, False, {}


gymnasium.register("ManyStates-v0", ManyStates, max_episode_steps=50)

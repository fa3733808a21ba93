"""PPO in plain torch: the reference, which also runs on a GPU and takes an encoder."""

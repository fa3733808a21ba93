"""Our trainer. `torch/ppo.py` is the algorithm, and `trainer.py` is what the engine sees of it."""

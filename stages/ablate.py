"""Pretrain, train and evaluate every arm of one study."""

import _local  # noqa: F401
from ppo_anneal.pipeline import stages

if __name__ == "__main__":
    stages.ablate()

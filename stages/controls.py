"""Train the configured run's controls, and any seeds that its verdict needs."""

import _local  # noqa: F401
from ppo_anneal.pipeline import stages

if __name__ == "__main__":
    stages.controls()

"""Play held-out episodes with the trained policies."""

import _local  # noqa: F401
from ppo_anneal.pipeline import stages

if __name__ == "__main__":
    stages.run_step("evaluate")

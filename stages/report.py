"""Compare the arms and write the report."""

import _local  # noqa: F401
from ppo_anneal.pipeline import stages

if __name__ == "__main__":
    stages.report()

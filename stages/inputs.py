"""Note the code and files on which the other stages depend, wherever they live."""

import _local  # noqa: F401
from ppo_anneal.pipeline import stages

if __name__ == "__main__":
    stages.inputs()

"""Warm up each seed's critic, or its whole agent from recorded episodes."""

import _local  # noqa: F401
from ppo_anneal.pipeline import stages

if __name__ == "__main__":
    stages.run_step("pretrain")

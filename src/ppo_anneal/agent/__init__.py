"""What both backends work on, in NumPy: an agent, its rollouts and batches, and checkpoints."""

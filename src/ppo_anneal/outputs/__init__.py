"""The files that DVC versions: where they are, and how they are written and read."""

"""What the study engine needs from a trainer, and the trainers that run a user's own code."""

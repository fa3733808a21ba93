"""What to train next: arms, controls, added seeds and searches."""

"""What to train next, and having it trained: arms, controls, added seeds and searches."""

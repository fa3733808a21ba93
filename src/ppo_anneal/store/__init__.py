"""Learners by content key, finished or not, so that none is trained twice."""

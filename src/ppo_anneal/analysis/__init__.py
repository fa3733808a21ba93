"""Scores, statistics, diagnosis and the report pages."""

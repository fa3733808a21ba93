"""Warm starts from recorded episodes."""

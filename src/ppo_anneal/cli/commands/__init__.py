"""Importing these modules adds their commands to the app."""

from ppo_anneal.cli.commands import policies, projects, studies  # noqa: F401

"""`commands/` declares the commands. The body of each is in a file of its name."""

from ppo_anneal.cli.commands.app import app

__all__ = ["app"]

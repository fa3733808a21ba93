"""`commands/` holds the commands. One that is too long for a function has a module beside it."""

from ppo_anneal.cli.commands.app import app

__all__ = ["app"]

"""`commands/` declares the commands. The files beside it carry them out."""

from ppo_anneal.cli.commands.app import app

__all__ = ["app"]

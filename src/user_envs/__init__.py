"""Your own environments go here. DVC tracks this folder, so editing one retrains.

A module `maze.py` that calls `gymnasium.register("Maze-v0", ...)` is named in params.yaml as
`env.id: user_envs.maze:Maze-v0`.
"""

"""PPO for a whole population at once. Nothing here knows of DVC, MLflow or folders."""

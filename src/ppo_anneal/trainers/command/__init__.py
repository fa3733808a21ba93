"""The trainer that runs any command for each run."""

"""Stage bodies and commands: files, workers and tracking around `learning` and `analysis`."""

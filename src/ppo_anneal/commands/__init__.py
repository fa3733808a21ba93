"""The bodies of the commands and the DVC stages, over one function: `running.run`."""

"""Read the learning curves that other trainers leave. Nothing is unpickled or evaluated."""

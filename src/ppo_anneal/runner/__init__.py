"""Have runs trained, each only once: their keys, the store and the workers."""

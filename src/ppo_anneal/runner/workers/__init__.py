"""Worker processes, on this machine or on Dask. None of this can change a result."""

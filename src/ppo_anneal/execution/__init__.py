"""Run learners in worker processes or on Dask. None of this can change a result."""

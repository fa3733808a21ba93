"""MLflow as a view of the output files. Nothing here may cost a result."""

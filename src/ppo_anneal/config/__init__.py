"""Turn params.yaml into validated, frozen settings, arms and schedules."""

"""From params.yaml to validated, frozen settings, arms and schedules."""

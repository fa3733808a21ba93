"""What the scripts in a project's `stages/` import. Projects keep those, so this path stays."""

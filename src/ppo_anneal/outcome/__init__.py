"""Decide a study from its runs so far. `decide` gives an `Outcome`, which all the pages show."""

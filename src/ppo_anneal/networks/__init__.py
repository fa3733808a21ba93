"""Networks on stacked weights. Activations are [learners, features, samples]."""

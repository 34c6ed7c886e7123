"""A run's outcome, and the sentences that explain it."""

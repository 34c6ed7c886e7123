"""The report's sections. Each answers one question, from a run's tables alone."""

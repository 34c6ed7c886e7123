"""Hyperparameter search, which joins a model to a tuner."""

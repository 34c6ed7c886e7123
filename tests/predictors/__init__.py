"""Tests of inputs, models, the trainer and the search."""

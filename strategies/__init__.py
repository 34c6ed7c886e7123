"""Forecasts to target weights to fills."""

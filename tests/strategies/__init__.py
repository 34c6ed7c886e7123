"""Tests of the trading layer."""

"""Tests of the portfolio layer."""

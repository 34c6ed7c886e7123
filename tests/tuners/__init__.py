"""Tests of the tuners and search spaces."""

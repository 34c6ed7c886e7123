"""Solvers of convex mean-variance problems."""

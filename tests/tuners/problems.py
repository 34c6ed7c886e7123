"""Helpers and cost functions that the tuner tests share."""

import pkgutil

import numpy as np

from tuners.base import minimise
from tuners.registry import TUNERS


def load_tuner_class(name):
    return pkgutil.resolve_name(TUNERS[name][0])


def compute_sphere_cost(points):
    return np.square(points - 0.4).sum(axis=1)


def record_batches(tuner, batch_cost=compute_sphere_cost):
    """Run `tuner` to the end of its budget, and return every batch of points."""
    batches = []
    minimise(tuner, lambda points: batch_cost(batches.append(points) or points))
    return batches


def build_ellipsoid_cost(dimensions, seed):
    """Return a shifted ellipsoid function on the cube, with axis weights from 1 to 100."""
    rng = np.random.default_rng([seed, 1])
    optimum = rng.uniform(0.2, 0.8, dimensions) * rng.choice([-1, 1], dimensions)
    weights = np.logspace(0, 2, dimensions)
    return lambda points: np.square((points - optimum) / 2) @ weights

"""Particle swarm optimisation with Clerc and Kennedy's constriction constants."""

import numpy as np

from tuners.base import CUBE_WIDTH, Search, Tuner
from tuners.operators import replace_if_better

INERTIA = 0.7298
ACCELERATION_COEFFICIENT = 1.4962
MAX_VELOCITY = 0.2 * CUBE_WIDTH


class ParticleSwarm(Tuner):
    """Particle swarm optimisation with a global best, a velocity limit and reflecting bounds."""

    def search(self) -> Search:
        """Yield the particles, accelerated towards their personal best and the global best."""
        particles, personal_best_costs = yield self.sample_population()
        personal_best = particles.copy()
        velocity = np.zeros_like(particles)
        while True:
            acceleration = self.sample_uniform() * (personal_best - particles) + self.sample_uniform() * (
                self.best_point - particles
            )
            velocity = (INERTIA * velocity + ACCELERATION_COEFFICIENT * acceleration).clip(
                -MAX_VELOCITY, MAX_VELOCITY
            )
            candidates = particles + velocity
            particles, costs = yield candidates
            velocity[candidates != particles] *= -1  # Reflect at the bounds.
            replace_if_better(personal_best, personal_best_costs, particles, costs)

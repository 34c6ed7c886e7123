from .convex import solve_convex, solve_qp_batch, to_min_variance_problem

__all__ = ["solve_convex", "solve_qp_batch", "to_min_variance_problem"]

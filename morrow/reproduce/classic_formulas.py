"""The formulas of the classic test functions. The last axis of `x` holds a point's coordinates."""

from functools import partial

import numpy as np

FOXHOLE_CENTRES = np.array([(x, y) for y in range(-32, 33, 16) for x in range(-32, 33, 16)], dtype=float)
KOWALIK_RATES = np.array([1957, 1947, 1735, 1600, 844, 627, 456, 342, 323, 235, 246]) / 1e4
KOWALIK_DOSES = 1 / np.array([0.25, 0.5, 1, 2, 4, 6, 8, 10, 12, 14, 16])
HARTMANN_DEPTHS = np.array([1, 1.2, 3, 3.2])
SHEKEL_WIDTHS = np.array([0.1, 0.2, 0.2, 0.4, 0.4, 0.6, 0.3, 0.7, 0.5, 0.5])
SHEKEL_CENTRES = np.array(
    [
        [4, 1, 8, 6, 3, 2, 5, 8, 6, 7],
        [4, 1, 8, 6, 7, 9, 5, 1, 2, 3.6],
        [4, 1, 8, 6, 3, 2, 3, 8, 6, 7],
        [4, 1, 8, 6, 7, 9, 3, 1, 2, 3.6],
    ]
).T


def _list_ordinals(count: int) -> np.ndarray:
    """Return the integers from 1 to `count`."""
    return np.arange(1, count + 1)


def compute_sphere(x: np.ndarray) -> np.ndarray:
    """Return F1, the sphere function, at each point of `x` (..., dimensions)."""
    return (x * x).sum(-1)


def compute_schwefel_2_22(x: np.ndarray) -> np.ndarray:
    """Return F2, Schwefel's problem 2.22, at each point of `x` (..., dimensions)."""
    return np.abs(x).sum(-1) + np.abs(x).prod(-1)


def compute_schwefel_1_2(x: np.ndarray) -> np.ndarray:
    """Return F3, Schwefel's problem 1.2, at each point of `x` (..., dimensions)."""
    return compute_sphere(x.cumsum(-1))


def compute_schwefel_2_21(x: np.ndarray) -> np.ndarray:
    """Return F4, Schwefel's problem 2.21, at each point of `x` (..., dimensions)."""
    return np.abs(x).max(-1)


def compute_rosenbrock(x: np.ndarray) -> np.ndarray:
    """Return F5, the Rosenbrock function, at each point of `x` (..., dimensions)."""
    return (100 * (x[..., 1:] - x[..., :-1] ** 2) ** 2 + (x[..., :-1] - 1) ** 2).sum(-1)


def compute_unrounded_step(x: np.ndarray) -> np.ndarray:
    """Return F6, the step function without rounding, at each point of `x` (..., dimensions).

    The paper's means, such as 3.9e-11, rule out the original's rounding to integers.
    """
    return compute_sphere(x + 0.5)


def compute_quartic(x: np.ndarray) -> np.ndarray:
    """Return F7, the quartic function without its noise, at each point of `x` (..., dimensions)."""
    return (x * x) ** 2 @ _list_ordinals(x.shape[-1])


def compute_schwefel_2_26(x: np.ndarray) -> np.ndarray:
    """Return F8, Schwefel's problem 2.26, at each point of `x` (..., dimensions).

    It is extended periodically beyond ±500, where a shift would otherwise expose deeper minima.
    """
    x = x - 1000 * np.round(x / 1000)
    return -(x * np.sin(np.sqrt(np.abs(x)))).sum(-1)


def compute_rastrigin(x: np.ndarray) -> np.ndarray:
    """Return F9, the Rastrigin function, at each point of `x` (..., dimensions)."""
    return (x * x - 10 * np.cos(2 * np.pi * x) + 10).sum(-1)


def compute_ackley(x: np.ndarray) -> np.ndarray:
    """Return F10, the Ackley function, at each point of `x` (..., dimensions)."""
    dimension_count = x.shape[-1]
    cosine_term = np.exp(np.cos(2 * np.pi * x).sum(-1) / dimension_count)
    return 20 - 20 * np.exp(-0.2 * np.sqrt(compute_sphere(x) / dimension_count)) + (np.e - cosine_term)


def compute_griewank(x: np.ndarray) -> np.ndarray:
    """Return F11, the Griewank function, at each point of `x` (..., dimensions)."""
    return compute_sphere(x) / 4000 - np.cos(x / np.sqrt(_list_ordinals(x.shape[-1]))).prod(-1) + 1


def _compute_boundary_penalty(x: np.ndarray, bound: float) -> np.ndarray:
    """Return the quartic penalty on the coordinates of `x` that lie beyond ±`bound`."""
    return 100 * compute_sphere(np.maximum(np.abs(x) - bound, 0) ** 2)


def compute_penalised_1(x: np.ndarray) -> np.ndarray:
    """Return F12, the first generalised penalised function, at each point of `x` (..., dimensions)."""
    y = (x + 1) / 4
    sine_terms = 10 * np.sin(np.pi * y) ** 2
    total = sine_terms[..., 0] + (y[..., :-1] ** 2 * (1 + sine_terms[..., 1:])).sum(-1) + y[..., -1] ** 2
    return np.pi / x.shape[-1] * total + _compute_boundary_penalty(x, 10)


def compute_penalised_2(x: np.ndarray) -> np.ndarray:
    """Return F13, the second generalised penalised function, at each point of `x` (..., dimensions)."""
    sine_terms, squared_offsets = np.sin(3 * np.pi * x) ** 2, (x - 1) ** 2
    last_term = squared_offsets[..., -1] * (1 + np.sin(2 * np.pi * x[..., -1]) ** 2)
    return 0.1 * (
        sine_terms[..., 0] + (squared_offsets[..., :-1] * (1 + sine_terms[..., 1:])).sum(-1) + last_term
    ) + _compute_boundary_penalty(x, 5)


def compute_foxholes(x: np.ndarray) -> np.ndarray:
    """Return F14, Shekel's foxholes, at each point of `x` (..., dimensions)."""
    first_squares = (x[..., :1] - FOXHOLE_CENTRES[:, 0]) ** 2
    second_squares = (x[..., 1:] - FOXHOLE_CENTRES[:, 1]) ** 2
    return 1 / (
        1 / 500
        + (
            1 / (_list_ordinals(25) + first_squares**2 * first_squares + second_squares**2 * second_squares)
        ).sum(-1)
    )


def compute_kowalik(x: np.ndarray) -> np.ndarray:
    """Return F15, the Kowalik function, at each point of `x` (..., dimensions)."""
    (a, b, c, d), dose = x.T[..., None], KOWALIK_DOSES
    with np.errstate(divide="ignore", invalid="ignore"):  # There are poles on the domain's boundary.
        return compute_sphere(KOWALIK_RATES - a * (dose**2 + dose * b) / (dose**2 + dose * c + d))


def compute_six_hump_camel(x: np.ndarray) -> np.ndarray:
    """Return F16, the six-hump camel function, at each point of `x` (..., dimensions)."""
    a, b = x.T
    return 4 * a**2 - 2.1 * a**4 + a**6 / 3 + a * b - 4 * b**2 + 4 * b**4


def compute_branin(x: np.ndarray) -> np.ndarray:
    """Return F17, the Branin function, at each point of `x` (..., dimensions)."""
    a, b = x.T
    valley = b - 5.1 / (4 * np.pi**2) * a**2 + 5 / np.pi * a - 6
    return valley**2 + 10 * (1 - 1 / (8 * np.pi)) * np.cos(a) + 10


def compute_goldstein_price(x: np.ndarray) -> np.ndarray:
    """Return F18, the Goldstein-Price function, at each point of `x` (..., dimensions)."""
    a, b = x.T
    first = 1 + (a + b + 1) ** 2 * (19 - 14 * a + 3 * a**2 - 14 * b + 6 * a * b + 3 * b**2)
    second = 30 + (2 * a - 3 * b) ** 2 * (18 - 32 * a + 12 * a**2 + 48 * b - 36 * a * b + 27 * b**2)
    return first * second


def _compute_hartmann(steepness: np.ndarray, centres: np.ndarray, x: np.ndarray) -> np.ndarray:
    """Return the Hartmann function with the given `steepness` and `centres` at each point of `x`."""
    return -np.exp(-(steepness * (x[..., None, :] - centres) ** 2).sum(-1)) @ HARTMANN_DEPTHS


compute_hartmann_3 = partial(
    _compute_hartmann,
    np.array([[3, 10, 30], [0.1, 10, 35], [3, 10, 30], [0.1, 10, 35]]),
    np.array([[3689, 1170, 2673], [4699, 4387, 7470], [1091, 8732, 5547], [381.5, 5743, 8828]]) / 1e4,
)
compute_hartmann_6 = partial(
    _compute_hartmann,
    np.array(
        [
            [10, 3, 17, 3.5, 1.7, 8],
            [0.05, 10, 17, 0.1, 8, 14],
            [3, 3.5, 1.7, 10, 17, 8],
            [17, 8, 0.05, 10, 0.1, 14],
        ]
    ),
    np.array(
        [
            [0.1312, 0.1696, 0.5569, 0.0124, 0.8283, 0.5886],
            [0.2329, 0.4135, 0.8307, 0.3736, 0.1004, 0.9991],
            [0.2348, 0.1451, 0.3522, 0.2883, 0.3047, 0.6650],
            [0.4047, 0.8828, 0.8732, 0.5743, 0.1091, 0.0381],
        ]
    ),
)


def compute_shekel(minimum_count: int, x: np.ndarray) -> np.ndarray:
    """Return the Shekel function (F21 to F23) with `minimum_count` minima at each point of `x` (..., 4)."""
    return -(
        1 / (compute_sphere(x[..., None, :] - SHEKEL_CENTRES[:minimum_count]) + SHEKEL_WIDTHS[:minimum_count])
    ).sum(-1)

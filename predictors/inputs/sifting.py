"""PyEMD with a faster envelope interpolation."""

import numpy as np
from PyEMD import EMD
from scipy.interpolate import splev, splrep


class FastSplineEMD(EMD):
    """PyEMD's `EMD`, with envelopes from `splrep` instead of `CubicSpline`."""

    def spline_points(self, times: np.ndarray, extrema: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the `times` spanned by `extrema`, and the not-a-knot cubic spline through them there.

        The result equals PyEMD's. On short windows, its `CubicSpline` spends most time on input validation.
        """
        if extrema.shape[1] <= 3:
            return super().spline_points(times, extrema)
        covered = times[(times >= extrema[0, 0]) & (times <= extrema[0, -1])]
        return covered, splev(covered, splrep(extrema[0], extrema[1], s=0))

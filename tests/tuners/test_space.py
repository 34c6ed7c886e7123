from collections import Counter

import numpy as np
import pytest

from tuners.space import Choice, Integer, Real, decode

SPACE = {
    "dropout": Real(0.1, 0.5),
    "rate": Real(1e-4, 1e-2, log=True),
    "layers": Integer(1, 3),
    "cell": Choice(("a", "b")),
}


@pytest.mark.parametrize(
    ("coordinate", "expected"),
    [(-1, (0.1, 1e-4, 1, "a")), (0, (0.3, 1e-3, 2, "b")), (1, (0.5, 1e-2, 3, "b")), (7, (0.5, 1e-2, 3, "b"))],
)
def test_decode_maps_corners_and_centre(coordinate, expected):
    assert decode(SPACE, np.full(4, coordinate)) == pytest.approx(dict(zip(SPACE, expected, strict=True)))


def test_integer_bins_have_equal_width():
    midpoints = (np.arange(60) + 0.5) / 30 - 1
    counts = Counter(decode(SPACE, np.full(4, coordinate))["layers"] for coordinate in midpoints)
    assert counts == {1: 20, 2: 20, 3: 20}

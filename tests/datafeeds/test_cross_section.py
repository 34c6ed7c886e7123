"""Per-date ranks and means against pandas."""

import numpy as np
import pandas as pd
import pytest

from datafeeds.cross_section import CrossSection


@pytest.mark.parametrize("order", ["C", "F"])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_ranks_and_means_match_pandas(dtype, order):
    rng = np.random.default_rng(0)
    panel = rng.choice([np.nan, -np.nan, 0.0, -0.0, 1, 1 + 1e-6, -1, -1e-30, *rng.normal(size=9)], (60, 12))
    panel[3:5], panel[7], panel[9, :2] = 2, np.nan, (np.inf, 0)
    panel, mask = panel.astype(dtype, order=order), rng.random(panel.shape) < 0.7
    mask[[0, 20, 21, -1]], mask[9] = False, True
    cross_section, frame = CrossSection(mask), pd.DataFrame(np.where(mask, panel, np.nan), dtype=float)
    values = cross_section.take_cells(panel)
    expected_ranks = (frame.rank(axis=1) - 0.5).div(frame.count(axis=1), axis=0) - 0.5
    np.testing.assert_allclose(cross_section.to_panel(cross_section.compute_ranks(values)), expected_ranks)
    np.testing.assert_allclose(cross_section.compute_means(values), frame.mean(axis=1), atol=1e-12)


@pytest.mark.parametrize("bar_count", [0, 3])
def test_empty_cross_section_has_no_ranks_and_zero_sums(bar_count):
    cross_section = CrossSection(np.zeros((bar_count, 2), bool))
    assert cross_section.compute_ranks(np.empty(0)).shape == (0,)
    np.testing.assert_array_equal(cross_section.compute_sums(np.empty(0)), np.zeros(bar_count))

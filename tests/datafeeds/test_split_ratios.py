"""Exact split ratios from measured adjustment steps."""

import numpy as np
import pytest

from datafeeds.prices.split_ratios import infer_split_ratios, match_split_ratio


@pytest.mark.parametrize("ratio", [2, 1.5, 4 / 3, 1.25, 1.3, 1 / 7.5, 1 / 20])
def test_common_ratio_is_recovered_from_rounded_prices(ratio):
    assert match_split_ratio(round(83.17 * ratio, 2) / 83.17) == pytest.approx(ratio, rel=1e-12)


@pytest.mark.parametrize("ratio", [2.17, 1.1765, 3.4, 7.3, 1 / 2.17, 2.012])
def test_unusual_ratio_moves_only_by_rounding_error(ratio):
    steps = np.array([1.02, round(83.17 * ratio, 2) / 83.17])
    np.testing.assert_allclose(infer_split_ratios(steps, np.ones(2)), [1, ratio], rtol=2e-4)


def test_listed_ratio_counts_only_on_the_bar_of_its_step():
    steps, share_steps = np.array([1.05263, 2.0213, 1.0]), np.array([1.0526, 2, 3])
    assert infer_split_ratios(steps, share_steps).tolist() == [1.0526, 2, 1]


@pytest.mark.parametrize(("ratio", "expected"), [(0.3333, 1 / 3), (1.3333, 4 / 3), (2.003, 2.003)])
def test_listed_ratio_changes_only_beyond_its_last_decimal(ratio, expected):
    assert match_split_ratio(ratio) == pytest.approx(expected, rel=1e-12)

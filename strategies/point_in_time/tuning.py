"""Walk-forward tuning of the Markowitz allocator's hyperparameters, by MSOA on replays of the past.

Each tuning resumes the replays of the previous one's best candidates, and every second one replays a new
generation over the same window. Its result is a checkpoint, cached under a hash of the data up to its date.
"""

import hashlib
from functools import cache, lru_cache
from importlib import import_module
from pathlib import Path
from typing import NamedTuple

import numpy as np

from datafeeds.common.cache import Cache
from strategies.point_in_time.alpha import RETURN_LAG_BARS
from strategies.point_in_time.hyperparameters import AllocatorHyperparameters, SearchSpace
from strategies.point_in_time.replay import ReplaySegment, ReplayState
from strategies.point_in_time.replay_inputs import ReplayInputs, build_panels, hash_inputs
from tuners.base import Tuner, minimise
from tuners.msoa import MSOA

TUNINGS_PER_YEAR = 4
MIN_INTERVAL_BARS, MAX_INTERVAL_BARS = 13, 250
WINDOW_INTERVAL_COUNT = 8
POPULATION_SIZE, GENERATION_COUNT = 24, 2  # The first generation is the previous tuning's candidates.
TUNINGS_PER_SEARCH = 2
RISK_INCREASE_PENALTY, RISK_DECREASE_PENALTY = 2.0, 0.5
"""The fraction of its information ratio that a candidate is charged per squared log change in active risk."""
MIN_RETURN_FRACTION = 0.5  # Of the default hyperparameters' active return.
MIN_RATIO_GAIN, MIN_GAIN_T = 0.05, 2.0
"""The smallest gain in the annual information ratio that counts, and the t-statistic of significance."""
MIN_DEVIATION = 1e-7  # The resolution of a replay's single-precision returns.
_SOURCE_PACKAGES = "strategies.point_in_time", "portfolio", "tuners"


class Checkpoint(NamedTuple):
    """Replayed candidates, one to a row. The first has the hyperparameters in use."""

    hyperparameters: np.ndarray
    """Shape (candidates, 3)."""
    weights: np.ndarray
    """The final weights of the assets of the window's last segment."""
    aversion_multipliers: np.ndarray
    net_returns: np.ndarray
    """The returns after costs, shape (candidates, bars of the window). No bars means no replay."""

    def select_rows(self, row_indices: list[int]) -> Checkpoint:
        """Return the candidates at `row_indices`."""
        return Checkpoint(*(values[row_indices] for values in self))


class AllocatorTuner:
    """Chooses the allocator's hyperparameters at each close, from earlier forecasts and prices alone.

    Args:
        inputs: The market, forecasts and limits to replay.
        space: The default hyperparameters and their bounds.
        seed: The run's random seed.
        cache: Stores the checkpoints.
        tuner_class: The search algorithm; by default, MSOA.
    """

    def __init__(
        self,
        inputs: ReplayInputs,
        space: SearchSpace,
        seed: int,
        cache: Cache,
        tuner_class: type[Tuner] | None = None,
    ) -> None:
        self._inputs, self._space, self._seed = inputs, space, seed % 2**64
        self._cache, self._tuner_class = cache, tuner_class
        market = inputs.costs.conditions.market
        self._asset_count = len(market.symbols)
        interval_bars = round(market.periods_per_year / TUNINGS_PER_YEAR)
        self._interval_bars = min(max(interval_bars, MIN_INTERVAL_BARS), MAX_INTERVAL_BARS)
        self._get_segment = lru_cache(WINDOW_INTERVAL_COUNT + 1)(self._build_segment)
        self._keys = [repr((_hash_source(), space, self._seed, tuner_class, self._interval_bars))]
        self._choices = {0: space.default}
        self._latest = 0, _create_checkpoint(np.array(space.default))

    @property
    def has_changed_hyperparameters(self) -> bool:
        """Whether `get_hyperparameters` has returned any but the defaults."""
        return any(choice != self._space.default for choice in self._choices.values())

    def get_hyperparameters(self, bar_index: int) -> AllocatorHyperparameters:
        """Return the hyperparameters in use at the close of `bar_index`."""
        realized_count = bar_index + 1 - RETURN_LAG_BARS - self._inputs.costs.first_index
        segment_count = max(0, realized_count) // self._interval_bars
        if segment_count not in self._choices:
            self._advance_tuning(segment_count)
        return self._choices[segment_count]

    def _advance_tuning(self, segment_count: int) -> None:
        """Make the tuning on `segment_count` segments, resuming from the latest checkpoint before it."""
        for segment_index in range(len(self._keys) - 1, segment_count):
            digest = hash_inputs(self._inputs, *self._get_bar_range(segment_index))
            self._keys.append(hashlib.sha256((self._keys[-1] + digest).encode()).hexdigest())
        done_count, checkpoint = self._latest
        if done_count > segment_count:
            done_count, checkpoint = 0, _create_checkpoint(np.array(self._space.default))
        for count in range(segment_count, done_count, -1):
            if (arrays := self._cache.load(self._keys[count])) is not None:
                done_count, checkpoint = count, Checkpoint(**arrays)
                break
        for count in range(done_count + 1, segment_count + 1):
            checkpoint = self._tune_window(count, checkpoint)
            self._cache.store(self._keys[count], checkpoint._asdict())
        self._latest = segment_count, checkpoint
        self._choices[segment_count] = AllocatorHyperparameters(*checkpoint.hyperparameters[0].tolist())

    def _get_bar_range(self, segment_index: int) -> tuple[int, int]:
        start_index = self._inputs.costs.first_index + segment_index * self._interval_bars
        return start_index, start_index + self._interval_bars

    def _build_segment(self, segment_index: int) -> ReplaySegment:
        return ReplaySegment(self._inputs, build_panels(self._inputs, *self._get_bar_range(segment_index)))

    def _tune_window(self, segment_count: int, previous: Checkpoint) -> Checkpoint:
        """Return the checkpoint after `segment_count` segments, given the `previous` one."""
        panels = self._get_segment(segment_count - 1).panels
        if not panels.confidence[panels.is_rebalancing].any():
            return _create_checkpoint(previous.hyperparameters[0])  # No forecast was traded.
        window_length = min(previous.net_returns.shape[1] // self._interval_bars + 1, WINDOW_INTERVAL_COUNT)
        segments = [self._get_segment(index) for index in range(segment_count - window_length, segment_count)]
        if window_length > 1:
            candidates = self._resume_replays(segments, previous)
        else:
            start = dict.fromkeys([tuple(previous.hyperparameters[0].tolist()), self._space.default])
            candidates = self._start_replays(segments, np.array(list(start)))
        benchmark_returns = self._replay_benchmark(segments)

        def compute_costs(points: np.ndarray) -> np.ndarray:
            """Replay the new `points`, and return the negated t-statistic of each point's gain."""
            nonlocal candidates
            requested = [self._space.decode_point(point) for point in points]
            known = [tuple(values) for values in candidates.hyperparameters.tolist()]
            if new := [values for values in dict.fromkeys(requested) if values not in known]:
                replayed = self._start_replays(segments, np.array(new))
                candidates = Checkpoint(*map(np.concatenate, zip(candidates, replayed, strict=True)))
            _, t_statistics = self._test_gains(candidates, benchmark_returns, segments[-1])
            return -t_statistics[[(known + new).index(values) for values in requested]]

        if window_length == 1 or segment_count % TUNINGS_PER_SEARCH == 0:
            minimise(self._create_search(segment_count, candidates.hyperparameters), compute_costs)
        lower_bounds, t_statistics = self._test_gains(candidates, benchmark_returns, segments[-1])
        is_significant = t_statistics > MIN_GAIN_T
        chosen_index = int(np.where(is_significant, lower_bounds, -np.inf).argmax())  # 0 if none is.
        kept_indices = chosen_index, self._find_default_row(candidates)
        ranking = dict.fromkeys([*kept_indices, *np.argsort(-t_statistics, kind="stable").tolist()])
        return candidates.select_rows(list(ranking)[:POPULATION_SIZE])

    def _find_default_row(self, candidates: Checkpoint) -> int:
        """Return the index of the default hyperparameters, which `candidates` always include."""
        return candidates.hyperparameters.tolist().index(list(self._space.default))

    def _create_search(self, segment_count: int, start: np.ndarray) -> Tuner:
        """Return the search of tuning number `segment_count`, whose first generation includes `start`."""
        return (self._tuner_class or MSOA)(
            dimensions=int(self._space.is_tuned.sum()),
            population=POPULATION_SIZE,
            budget=POPULATION_SIZE * GENERATION_COUNT,
            seed=self._seed << 32 | segment_count,
            start=np.array([self._space.encode_point(values) for values in start]),
        )

    def _start_replays(self, segments: list[ReplaySegment], hyperparameters: np.ndarray) -> Checkpoint:
        """Replay each row of `hyperparameters` over all `segments`, from equal weights."""
        state, returns = segments[0].create_state(len(hyperparameters), self._asset_count), []
        for segment in segments:
            state, net_returns = segment.replay_batch(hyperparameters, state)
            returns.append(net_returns)
        weights = state.weights[:, segments[-1].panels.asset_indices]
        return Checkpoint(hyperparameters, weights, state.aversion_multipliers, np.hstack(returns))

    def _resume_replays(self, segments: list[ReplaySegment], previous: Checkpoint) -> Checkpoint:
        """Advance the replays of `previous` over the last of `segments`."""
        weights = np.zeros((len(previous.weights), self._asset_count), np.float32)
        weights[:, segments[-2].panels.asset_indices] = previous.weights
        state, net_returns = segments[-1].replay_batch(
            previous.hyperparameters, ReplayState(weights, previous.aversion_multipliers)
        )
        return Checkpoint(
            previous.hyperparameters,
            state.weights[:, segments[-1].panels.asset_indices],
            state.aversion_multipliers,
            np.hstack([previous.net_returns, net_returns])[:, -len(segments) * self._interval_bars :],
        )

    def _replay_benchmark(self, segments: list[ReplaySegment]) -> np.ndarray:
        """Return the benchmark's returns after costs over `segments`."""
        weights, returns = segments[0].create_state(1, self._asset_count).weights, []
        for segment in segments:
            weights, net_returns = segment.replay_benchmark(weights)
            returns.append(net_returns)
        return np.concatenate(returns)

    def _test_gains(
        self, candidates: Checkpoint, benchmark_returns: np.ndarray, last_segment: ReplaySegment
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return a lower bound on each candidate's gain over the first, and the gain's t-statistic.

        The gain is in the information ratio, and one year must repay the trades of a switch. A change in
        the size of the bets is charged too, since it lowers the ratio of the whole record. A ratio can rise
        by giving up the return, so a candidate below `MIN_RETURN_FRACTION` never has a positive t-statistic.
        """
        switch_weights = np.abs(candidates.weights - candidates.weights[0])
        switch_costs = (switch_weights * last_segment.panels.unit_costs[-1]).sum(axis=1, keepdims=True)
        periods_per_year = self._inputs.costs.conditions.market.periods_per_year
        active_returns = candidates.net_returns - benchmark_returns - switch_costs / periods_per_year
        means, deviations = active_returns.mean(axis=1), active_returns.std(axis=1) + MIN_DEVIATION
        scores = active_returns / deviations[:, None] * np.sqrt(periods_per_year)
        ratios = scores.mean(axis=1)
        errors = ((scores - scores[0]).std(axis=1) + MIN_DEVIATION) / np.sqrt(scores.shape[1] - 1)
        risk_changes = np.log(deviations / deviations[0])
        penalty_rates = np.where(risk_changes > 0, RISK_INCREASE_PENALTY, RISK_DECREASE_PENALTY)
        penalties = penalty_rates * np.abs(ratios) * risk_changes**2
        gains = ratios - ratios[0] - penalties - MIN_RATIO_GAIN
        default_mean = means[self._find_default_row(candidates)]
        keeps_return = means >= min(default_mean, MIN_RETURN_FRACTION * default_mean)
        return gains - MIN_GAIN_T * errors, np.where(keeps_return, gains, -np.abs(gains)) / errors


def _create_checkpoint(hyperparameters: np.ndarray) -> Checkpoint:
    """Return a checkpoint that holds only the `hyperparameters` in use, with no replay."""
    return Checkpoint(hyperparameters[None], *np.zeros((3, 1, 0), np.float32))


@cache
def _hash_source() -> str:
    """Return a hash of the source code and the NumPy version that determine a checkpoint."""
    hasher = hashlib.sha256(np.__version__.encode())
    for name in _SOURCE_PACKAGES:
        for path in sorted(Path(str(import_module(name).__file__)).parent.rglob("*.py")):
            hasher.update(path.read_bytes())
    return hasher.hexdigest()

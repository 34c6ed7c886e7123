"""First-order Sugeno fuzzy rules with two Gaussian membership functions for each premise.

Tensors have shape (premises or rules, candidates, samples), so a whole population is scored at once.
"""

from collections.abc import Iterable, Sequence
from functools import reduce

import numpy as np

from predictors.training.backend import Tensor, torch, use_inference_mode
from predictors.training.layers import WeightArrays

MAX_PREMISES = 3
_FLOAT32_TOLERANCE = 1e-6  # Features and targets are float32.
_SAMPLES_PER_CHUNK, _CANDIDATES_PER_BATCH = 4096, 64
_DESIGN_CHUNK_SIZE = 15_000
_RIDGE_PENALTY = 100.0  # In samples: a rule that covers far fewer stays close to the common linear model.
_SHARE_PRODUCT_COEFFICIENTS = [[0.0, 0.0, 1.0], [0.0, 1.0, -1.0], [1.0, -2.0, 1.0]]
"""s², s(1 - s) and (1 - s)², in terms of 1, s and s²."""
_COLUMN_ALIGNMENT = 8  # A matrix product whose width is not a multiple of this takes twice as long.


class SugenoRules:
    """Evaluates points of the tuner's cube [-1, 1]^d as rule sets on one training set.

    A point holds the membership parameters and then, optionally, the consequents, which are offsets
    from a linear model common to all rules.

    Args:
        features: The inputs, shape (samples, features).
        targets: Shape (samples,).
        premise_indices: The columns of `features` that get membership functions.
        shrink_to_zero: If true, the common model is 0, the naive forecast of a return. Otherwise it
            is the least-squares fit, and offsets and errors are in units of its RMSE: a blind search
            never finds a price's slope, and unconstrained rules extrapolate badly.
    """

    def __init__(
        self, features: np.ndarray, targets: np.ndarray, premise_indices: np.ndarray, shrink_to_zero: bool
    ) -> None:
        terms = np.vstack([features.T, np.ones(len(features), np.float32)])
        self._base_coefficients: np.ndarray
        self._base_coefficients, self._error_scale = (
            (np.zeros(len(terms)), 1.0) if shrink_to_zero else _fit_least_squares(terms.T, targets)
        )
        self._premise_indices, self._rule_count = premise_indices, 2 ** len(premise_indices)
        self._equations = NormalEquations(len(premise_indices), len(terms))
        columns, powers = self._build_columns(features, targets[:, None])
        self._sample_count = len(targets)
        self._total_sum_of_squares = float(columns[-1].double().square().sum())
        self._chunks = list(
            zip(*(part.split(_SAMPLES_PER_CHUNK, -1) for part in (columns, powers)), strict=True)
        )
        low, high = (
            torch.from_numpy(np.quantile(features[:, premise_indices], [0.01, 0.99], axis=0))
            .float()
            .unsqueeze(2)
        )
        self._midpoints, self._half_ranges = (high + low) / 2, ((high - low) / 2).clamp(min=1e-3)
        self.membership_param_count = 4 * len(premise_indices)
        self.consequent_param_count = self._rule_count * len(terms)

    def create_initial_point(self) -> Tensor:
        """Return a point (1, membership parameters) with centres either side of each premise's midpoint."""
        return torch.tensor(
            [[-0.5, 0.5] * len(self._premise_indices) + [0.0, 0.0] * len(self._premise_indices)]
        )

    def compute_mse(self, points: Tensor) -> Tensor:
        """Return the training MSE of each of `points` (candidates, dimensions), differentiably.

        Points without consequents are scored with their ridge solution.
        """
        centres, widths = self._decode_memberships(points)
        if points.shape[1] == self.membership_param_count:
            explained = self._equations.compute_explained_squares(
                (_compute_membership_shares(powers, centres, widths), columns)
                for columns, powers in self._chunks
            )
            return (self._total_sum_of_squares - explained) / self._sample_count
        consequents = (
            points[:, self.membership_param_count :]
            .unflatten(1, (self._rule_count, -1))
            .transpose(0, 1)
            .contiguous()
        )
        total = torch.zeros(len(points))
        for columns, powers in self._chunks:
            outputs = _combine_rule_outputs(
                consequents @ columns[:-1], _compute_membership_shares(powers, centres, widths)
            )
            total += outputs.sub_(columns[-1]).square_().sum(1)
        return total / self._sample_count

    @use_inference_mode()
    def compute_costs(self, points: np.ndarray) -> np.ndarray:
        """Return the training MSE of each of `points` (candidates, dimensions), without gradients."""
        groups = torch.from_numpy(points).float().split(_CANDIDATES_PER_BATCH)
        return torch.cat([self.compute_mse(group) for group in groups]).numpy()

    def decode_point(self, best_point: np.ndarray, features: np.ndarray, targets: np.ndarray) -> WeightArrays:
        """Return the `centres`, `widths`, `consequents` and `premises` arrays that `best_point` encodes.

        The consequents have shape (outputs, rules, terms). If the point has none, they are the ridge
        solution on `features` (samples, features) and `targets` (samples, outputs).
        """
        point = torch.tensor(best_point[None], dtype=torch.float32)
        centres, widths = self._decode_memberships(point)
        point_consequents = point[:, self.membership_param_count :]
        offsets = (
            point_consequents.expand(targets.shape[1], -1)
            if point_consequents.numel()
            else self._solve_consequents(centres, widths, features, targets)
        )
        return {
            "centres": centres[0].double().numpy(),
            "widths": widths[0].double().numpy(),
            "consequents": self._base_coefficients
            + self._error_scale * offsets.unflatten(1, (self._rule_count, -1)).double().numpy(),
            "premises": self._premise_indices,
        }

    @staticmethod
    def predict_targets(state: WeightArrays, features: np.ndarray) -> np.ndarray:
        """Return the forecasts (samples, outputs) of the decoded rules `state` for the rows of `features`.

        They are computed in float64 and rounded to float32, so that no row's result depends on other rows.
        """
        terms = np.vstack([features.T, np.ones(len(features))])
        memberships = (torch.tensor(state[name][None]) for name in ("centres", "widths"))
        shares = _compute_membership_shares(
            _compute_powers(torch.from_numpy(terms[state["premises"]])), *memberships
        )
        outputs = torch.from_numpy(state["consequents"] @ terms).transpose(0, 1)
        return _combine_rule_outputs(outputs, shares).float().double().numpy().T

    def _build_columns(self, features: np.ndarray, targets: np.ndarray) -> tuple[Tensor, Tensor]:
        """Return the terms of `features` above the scaled residuals of `targets`, and the premise powers."""
        terms = np.vstack([features.T, np.ones(len(features), np.float32)])
        residuals = (targets.T - self._base_coefficients @ terms) / self._error_scale
        columns = torch.from_numpy(np.vstack([terms, residuals], dtype=np.float32))
        return columns, _compute_powers(columns[self._premise_indices])

    def _decode_memberships(self, points: Tensor) -> tuple[Tensor, Tensor]:
        """Return the membership centres and widths of `points`, each of shape (candidates, premises, 2)."""
        centres, widths = points[:, : self.membership_param_count].unflatten(1, (2, -1, 2)).unbind(1)
        return self._midpoints + self._half_ranges * centres, self._half_ranges * 4**widths

    def _solve_consequents(
        self, centres: Tensor, widths: Tensor, features: np.ndarray, targets: np.ndarray
    ) -> Tensor:
        """Return the ridge consequents (outputs, rules × terms) of one candidate's `centres` and `widths`.

        All columns of `targets` share one design matrix, which is faster here than `NormalEquations`.
        """
        size, sums = self.consequent_param_count, np.zeros(())
        for start in range(0, len(features), _DESIGN_CHUNK_SIZE):
            rows = slice(start, start + _DESIGN_CHUNK_SIZE)
            columns, powers = self._build_columns(features[rows], targets[rows])
            design, residuals = np.split(columns.numpy(), [len(self._base_coefficients)])
            for share in _compute_membership_shares(powers, centres, widths).numpy()[::-1]:
                design = np.vstack([design * share, design * (1 - share)])
            design = np.vstack([design, residuals])
            sums = np.add(sums, design @ design.T, dtype=float)
        gram = sums[:size, :size] + _RIDGE_PENALTY * np.eye(size)
        return torch.from_numpy(np.linalg.solve(gram, sums[:size, size:]).T)


def _fit_least_squares(design: np.ndarray, targets: np.ndarray) -> tuple[np.ndarray, float]:
    """Return the least-squares coefficients of `targets` on `design`, and their RMSE."""
    coefficients = np.linalg.lstsq(design.astype(float), targets, rcond=_FLOAT32_TOLERANCE)[0]
    return coefficients, max(float(np.std(targets - design @ coefficients)), _FLOAT32_TOLERANCE)


def _compute_powers(premises: Tensor) -> Tensor:
    """Return x², x and 1 for `premises` (premises, samples), shape (premises, 3, samples)."""
    return torch.stack([premises**2, premises, torch.ones_like(premises)], 1)


def _compute_membership_shares(powers: Tensor, centres: Tensor, widths: Tensor) -> Tensor:
    """Return each premise's first membership divided by the sum of its two.

    That is a sigmoid of the difference of the log memberships, which is a quadratic in the input and
    avoids 0/0 for outliers. `centres` and `widths` have shape (candidates, premises, 2).
    """
    precision = widths**-2
    weighted_centres = precision * centres
    coefficients = torch.stack([precision, -2 * weighted_centres, weighted_centres * centres], -1)
    quadratic = coefficients.diff(dim=2)[:, :, 0]
    return torch.bmm(quadratic.transpose(0, 1), powers).sigmoid_()


def _combine_rule_outputs(outputs: Tensor, shares: Tensor) -> Tensor:
    """Average the rules' `outputs` by normalized firing strength, a product of `shares`, in place."""
    for share in shares:
        first, second = outputs.chunk(2)
        outputs = second.lerp_(first, share)
    return outputs[0]


class NormalEquations:
    """Solves for the ridge consequents of a population of rule sets, without a design matrix.

    A rule set has `premise_count` premises and `term_count` terms (the inputs and a constant). It
    predicts the sum over rules r of `w_r * (c_r · x)`, where w_r is the rule's normalized firing
    strength, c_r holds its consequents and x holds the terms. That is linear in c, so least squares
    solves `G c = m`, where

        G[(r, i), (q, j)] = sum over samples of w_r * w_q * x_i * x_j
        m[(r, i)]         = sum over samples of w_r * x_i * y

    1. Each premise has two memberships, whose normalized shares are s and 1 - s. A rule selects one
       for each premise, and its strength is the product of those shares.
    2. So `w_r * w_q` has one factor for each premise: s², s(1 - s) or (1 - s)². Each is a fixed linear
       combination of 1, s and s². With three premises, all 64 pairs of rules are therefore linear
       combinations of the same 27 monomials, and the coefficient matrix is a Kronecker product.
    3. Only those monomials are summed over the samples, each times every product of two columns.
       Writing two rules' selections as base-3 digits and adding them gives the pair's index.
    4. The strengths sum to 1, so summing `w_r * w_q * x_i * y` over q gives m from the same sums.

    With the ridge penalty added to G, the solution lowers the squared error by `2 c · m - c · G c`.
    """

    def __init__(self, premise_count: int, term_count: int) -> None:
        column_pairs = torch.triu_indices(term_count + 1, term_count + 1)
        pair_index = torch.zeros(term_count + 1, term_count + 1, dtype=torch.long)
        pair_index[*column_pairs] = pair_index[*column_pairs.flip(0)] = torch.arange(column_pairs.shape[1])
        self._column_pairs = torch.nn.functional.pad(
            column_pairs, (0, -column_pairs.shape[1] % _COLUMN_ALIGNMENT)
        )
        self._monomials_to_pairs = reduce(
            torch.kron, [torch.tensor(_SHARE_PRODUCT_COEFFICIENTS).double()] * premise_count
        )
        digits = torch.tensor([int(f"{rule:b}", 3) for rule in range(2**premise_count)])
        pair_offsets = (digits[:, None] + digits) * self._column_pairs.shape[1]
        sum_indices = (pair_offsets[:, None, :, None] + pair_index[None, :-1, None]).flatten(0, 1)
        self._gram_indices = sum_indices[..., :-1].flatten()
        self._moment_indices = sum_indices[..., -1].flatten()
        self._rule_count = len(digits)
        self._ridge_matrix = _RIDGE_PENALTY * torch.eye(len(sum_indices), dtype=torch.float64)

    def compute_explained_squares(self, chunks: Iterable[tuple[Tensor, Tensor]]) -> Tensor:
        """Return the sum of squares that each candidate's ridge consequents explain.

        Each of `chunks` holds the membership shares (premises, candidates, samples) and the terms with
        the target as the last row (terms + 1, samples).
        """
        monomials = reduce(torch.add, (self._sum_monomial_products(*chunk).double() for chunk in chunks))
        sums = (self._monomials_to_pairs @ monomials.transpose(0, 1)).flatten(1)
        gram = sums.index_select(1, self._gram_indices).unflatten(1, self._ridge_matrix.shape)
        # Strengths sum to 1, so summing over the second rule of a pair marginalizes it out.
        moments = sums.index_select(1, self._moment_indices).unflatten(1, (-1, self._rule_count)).sum(2)
        # The solution is optimal for these memberships, so no gradient needs to pass through it.
        cholesky_factor, _ = torch.linalg.cholesky_ex(gram.detach() + self._ridge_matrix)
        solution = torch.cholesky_solve(moments.detach().unsqueeze(2), cholesky_factor)
        consequents, fitted = solution[..., 0], (gram @ solution)[..., 0]
        return (consequents * (2 * moments - fitted)).sum(1)

    def _sum_monomial_products(self, shares: Tensor, columns: Tensor) -> Tensor:
        """Sum each monomial times each column pair over the samples: (monomials, candidates, pairs)."""
        first, second = (columns.index_select(0, column_indices) for column_indices in self._column_pairs)
        *other_shares, last_share = shares
        powers = torch.stack([torch.ones_like(last_share), last_share, last_share * last_share])
        return torch.cat(_compute_weighted_sums(powers, other_shares, (first * second).T))


def _compute_weighted_sums(weights: Tensor, shares: Sequence[Tensor], products: Tensor) -> list[Tensor]:
    """Return `weights @ products` for `weights` times every monomial of `shares` up to degree 2 in each.

    The recursion is depth first, so that each block of weights is used while it is in the CPU cache.
    """
    if not shares:
        return [weights @ products]
    share, *other_shares = shares
    sums = _compute_weighted_sums(weights, other_shares, products)
    for _ in range(2):
        weights = weights * share
        sums += _compute_weighted_sums(weights, other_shares, products)
    return sums

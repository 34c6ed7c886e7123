"""Adam, RMSProp and SGD with per-weight learning rates, which a stack needs and `torch.optim` lacks."""

from predictors.training.backend import Tensor, torch

_EPSILON = 1e-8
_MOMENTUM = 0.9


class StackOptimiser:
    """Updates packed weights with PyTorch's rules and defaults. SGD has momentum 0.9.

    Args:
        algorithm: "adam", "rmsprop" or "sgd".
        learning_rates: A rate for each weight. A rate of 0 freezes padding.
        l1_penalties: An L1 penalty for each weight, as a fraction of its gradient's RMS.
    """

    def __init__(self, algorithm: str, learning_rates: Tensor, l1_penalties: Tensor | None = None) -> None:
        self._compute_update = {
            "adam": self._compute_adam_update,
            "rmsprop": self._compute_rmsprop_update,
            "sgd": self._compute_sgd_update,
        }[algorithm]
        self._learning_rates, self._is_adaptive = learning_rates, algorithm != "sgd"
        self._l1_thresholds = None if l1_penalties is None else learning_rates * l1_penalties
        self._first_moment = torch.zeros_like(learning_rates)
        self._second_moment = torch.zeros_like(learning_rates)
        self._step_count = 0

    def step(self, weights: Tensor, gradient: Tensor) -> None:
        """Update `weights` in place from `gradient`, then soft-threshold them by the L1 penalty."""
        self._step_count += 1
        direction, step_scale = self._compute_update(gradient)
        weights.addcmul_(self._learning_rates, direction, value=-step_scale)
        if self._l1_thresholds is not None:
            # Adam and RMSProp already divide by the gradient's RMS, so only SGD needs rescaling.
            thresholds = (
                self._l1_thresholds
                if self._is_adaptive
                else self._l1_thresholds * self._update_gradient_rms(gradient, 0.99, 0) / (1 - _MOMENTUM)
            )
            weights.sub_(weights.clamp(-thresholds, thresholds))

    def retain_members(self, member_indices: list[int]) -> None:
        """Discard the optimiser state of all members except those at `member_indices`."""
        self._learning_rates = self._learning_rates[member_indices]
        self._first_moment = self._first_moment[member_indices]
        self._second_moment = self._second_moment[member_indices]
        self._l1_thresholds = None if self._l1_thresholds is None else self._l1_thresholds[member_indices]

    def _compute_adam_update(self, gradient: Tensor) -> tuple[Tensor, float]:
        """Return Adam's step direction and its bias-correction factor."""
        self._first_moment.lerp_(gradient, 0.1)
        bias_correction = (1 - 0.999**self._step_count) ** 0.5
        gradient_rms = self._update_gradient_rms(gradient, 0.999, _EPSILON * bias_correction)
        return self._first_moment / gradient_rms, bias_correction / (1 - 0.9**self._step_count)

    def _compute_rmsprop_update(self, gradient: Tensor) -> tuple[Tensor, float]:
        """Return RMSProp's step direction and a scale of 1."""
        return gradient / self._update_gradient_rms(gradient, 0.99, _EPSILON), 1

    def _compute_sgd_update(self, gradient: Tensor) -> tuple[Tensor, float]:
        """Return the momentum buffer, updated with `gradient`, and a scale of 1."""
        return self._first_moment.mul_(_MOMENTUM).add_(gradient), 1

    def _update_gradient_rms(self, gradient: Tensor, decay: float, epsilon: float) -> Tensor:
        """Add `gradient` to the second moment with `decay`, and return its square root plus `epsilon`."""
        self._second_moment.mul_(decay).addcmul_(gradient, gradient, value=1 - decay)
        # The clamp avoids MKL's slow path for the square root of 0, which all padding has.
        return self._second_moment.clamp(min=1e-30).rsqrt_().reciprocal_().add_(epsilon)

"""A stack of networks: their weights packed into one tensor, and their hyperparameters."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from predictors.model import Settings
from predictors.training.backend import Tensor, torch
from predictors.training.layers import WeightArrays

_MIN_MASK_COLUMNS = 2048
_MASK_STRIDE = 263  # A prime, so that successive steps get different masks.


class WeightLayout:
    """Maps each member's named weight arrays to one row of a matrix, zero-padding narrow members.

    `member_weights` gives the shape of every array of every member.
    """

    def __init__(self, member_weights: Sequence[Mapping[str, np.ndarray]]) -> None:
        self._member_shapes = [
            {name: array.shape for name, array in weights.items()} for weights in member_weights
        ]
        self._padded_shapes = {
            name: np.max([shapes[name] for shapes in self._member_shapes], axis=0)
            for name in self._member_shapes[0]
        }
        self._padded_sizes = [int(shape.prod()) for shape in self._padded_shapes.values()]

    def pack_weights(self, member_weights: Sequence[Mapping[str, np.ndarray | float]], device: str) -> Tensor:
        """Return `member_weights` as a (members, weights) tensor on `device`. A scalar fills its array."""
        packed = torch.zeros(len(member_weights), sum(self._padded_sizes))
        for name, view in self.get_views(packed).items():
            for member_view, weights, shapes in zip(
                view.numpy(), member_weights, self._member_shapes, strict=True
            ):
                member_view[tuple(map(slice, shapes[name]))] = weights[name]
        return packed.to(device)

    def get_views(self, packed: Tensor) -> dict[str, Tensor]:
        """Return a view of `packed` (members, weights) for each array name, in its padded shape."""
        parts = zip(self._padded_shapes.items(), packed.split(self._padded_sizes, 1), strict=True)
        return {name: part.unflatten(1, shape.tolist()) for (name, shape), part in parts}

    def unpack_weights(self, packed: Tensor) -> list[WeightArrays]:
        """Return a copy of each member's arrays in `packed` (members, weights), without padding."""
        views = {name: view.numpy() for name, view in self.get_views(packed.cpu()).items()}
        return [
            {
                name: views[name][member_index][tuple(map(slice, shape))].copy()
                for name, shape in shapes.items()
            }
            for member_index, shapes in enumerate(self._member_shapes)
        ]


class StackHyperparameters:
    """The hyperparameters, input names and dropout state that a forward pass reads.

    Args:
        settings: Each member's hyperparameters.
        input_names: The names of the input features, in order.
        device: The torch device of the stack.
        seeds: Each member's dropout seed. Without seeds, dropout is disabled.
    """

    def __init__(
        self,
        settings: Sequence[Settings],
        input_names: tuple[str, ...],
        device: str,
        seeds: Sequence[int] = (),
    ) -> None:
        self.input_names = input_names
        """The inputs, in order."""
        self._settings, self._device, self._seeds = settings, device, seeds
        self._value_cache: dict[str, Tensor] = {}
        self._masks: dict[tuple[int, float | None], Tensor] = {}
        self._mask_offset = 0

    def select_members(self, member_indices: Sequence[int]) -> StackHyperparameters:
        """Return the members at `member_indices`, whose dropout masks continue from the same offset."""
        seeds = [self._seeds[index] for index in member_indices if self._seeds]
        subset = StackHyperparameters(
            [self._settings[index] for index in member_indices], self.input_names, self._device, seeds
        )
        subset._mask_offset = self._mask_offset
        return subset

    def __getitem__(self, name: str) -> Any:
        """Return the hyperparameter `name`, which all members must share."""
        return self._settings[0][name]

    def get_values(self, name: str) -> Tensor:
        """Return each member's value of the numeric hyperparameter `name`, shape (members, 1)."""
        if name not in self._value_cache:
            self._value_cache[name] = torch.tensor(
                [[float(settings[name])] for settings in self._settings]
            ).to(self._device)
        return self._value_cache[name]

    def apply_dropout(self, x: Tensor, rate: float | None = None) -> Tensor:
        """Apply inverted dropout to `x` (members, units, [bars,] batch), with one mask for all bars.

        `rate` defaults to each member's `dropout` hyperparameter. Masks are slices of one precomputed
        table, because drawing random numbers is slow.
        """
        if not self._seeds:
            return x
        width, batch_size = x.shape[1], x.shape[-1]
        column_count, direction_count = max(_MIN_MASK_COLUMNS, 4 * batch_size), len(x) // len(self._seeds)
        self._mask_offset = (self._mask_offset + _MASK_STRIDE) % (column_count - direction_count * batch_size)
        if rate is None and not any(settings["dropout"] for settings in self._settings):
            return x
        if (width, rate) not in self._masks:
            self._masks[width, rate] = self._draw_masks(width, column_count, rate)
        mask = self._masks[width, rate].narrow(2, self._mask_offset, direction_count * batch_size)
        mask = mask.unflatten(2, (direction_count, batch_size)).transpose(1, 2).flatten(0, 1)
        return x * (mask if x.dim() == 3 else mask.unsqueeze(2))

    def _draw_masks(self, width: int, column_count: int, rate: float | None) -> Tensor:
        """Return a table of scaled dropout masks, shape (members, `width`, `column_count`)."""
        # A unit's masks depend on the member's seed alone, not on the padded width of the stack.
        draws = [np.random.default_rng([seed, 1]).random((width, column_count), "f4") for seed in self._seeds]
        dropout_rate = self.get_values("dropout").unsqueeze(2) if rate is None else rate
        return (torch.from_numpy(np.stack(draws)).to(self._device) >= dropout_rate) / (1 - dropout_rate)

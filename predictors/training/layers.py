"""Layers that evaluate a whole stack of networks at once.

Tensors have shape (members, features, ..., batch): with the batch last, a gate's slice is
contiguous and narrow layers still fill the SIMD registers. Weights have shape (members,
outputs..., inputs...). Gates and directions have separate axes, so that a narrow member can be
zero-padded.
"""

from collections.abc import Callable, Mapping

import numpy as np

from predictors.training.backend import Tensor, functional, torch

Weights = Mapping[str, Tensor]
WeightArrays = dict[str, np.ndarray]
Activation = Callable[[Tensor], Tensor]
RecurrentCell = Callable[[Tensor, Weights, str, Activation], list[Tensor]]

HEAD_GAIN = 0.1
"""Output layers start small, so an untrained network is close to the naive forecast."""

ACTIVATIONS: dict[str, Activation] = {
    "tanh": lambda x: x.tanh(),
    "sigmoid": lambda x: x.sigmoid(),
    "relu": lambda x: x.relu(),
    "gelu": lambda x: functional.gelu(x),
}


def dense_weights(
    name: str, outputs: tuple[int, ...], inputs: tuple[int, ...], rng: np.random.Generator, gain: float = 1
) -> WeightArrays:
    """Initialize one member's dense layer: a uniform random matrix and a zero bias.

    Args:
        name: The key of the matrix. The bias is `<name>.bias`.
        outputs: The shape of the layer's output features.
        inputs: The shape of its input features.
        rng: The generator of the initial values.
        gain: The matrix is uniform within ±gain / sqrt(fan-in).
    """
    bound = gain / np.sqrt(np.prod(inputs))
    return {name: rng.uniform(-bound, bound, outputs + inputs), f"{name}.bias": np.zeros(outputs)}


def init_recurrent_weights(
    name: str, outputs: tuple[int, ...], inputs: tuple[int, ...], rng: np.random.Generator, gain: float = 1
) -> WeightArrays:
    """Initialize one member's recurrent layer: a dense input layer and a recurrent matrix.

    Args:
        name: The key of the input matrix. The recurrent matrix is `<name>.loop`.
        outputs: Any direction and gate axes, followed by the hidden size.
        inputs: The shape of the input features.
        rng: The generator of the initial values.
        gain: The recurrent matrix is uniform within ±gain / sqrt(hidden size).
    """
    bound = gain / np.sqrt(outputs[-1])
    recurrent_matrix = rng.uniform(-bound, bound, (*outputs, outputs[-1]))
    return dense_weights(name, outputs, inputs, rng) | {f"{name}.loop": recurrent_matrix}


def dense(x: Tensor, weights: Weights, name: str) -> Tensor:
    """Apply the dense layer `name` of `weights` to `x`, shape (members, features, ..., batch).

    If directions are folded into the first axis of `x`, each direction uses its own weights.
    """
    member_count, feature_count = x.shape[:2]
    matrix = weights[name].reshape(member_count, -1, feature_count)
    bias = weights[f"{name}.bias"].reshape(member_count, -1, 1)
    outputs = torch.baddbmm(bias, matrix, x.flatten(2))
    return outputs if x.dim() == 3 else outputs.unflatten(2, x.shape[2:])


def project_inputs(x: Tensor, weights: Weights, name: str) -> tuple[tuple[Tensor, ...], Tensor]:
    """Return the input projection of `x` at each bar, and the recurrent matrix `name` of `weights`.

    `x` has shape (members, features, bars, batch). One matrix product covers all bars.
    """
    recurrent_matrix = weights[f"{name}.loop"]
    return dense(x, weights, name).unbind(2), recurrent_matrix.reshape(len(x), -1, recurrent_matrix.shape[-1])


def apply_elman(x: Tensor, weights: Weights, name: str, activation: Activation) -> list[Tensor]:
    """Run the Elman layer `name` of `weights` over `x`, with `activation` and a zero initial state.

    `x` has shape (members, features, bars, batch). Returns the hidden state after each bar, each of
    shape (members, hidden, batch).
    """
    (first_projection, *later_projections), recurrent_matrix = project_inputs(x, weights, name)
    states = [activation(first_projection)]
    for projection in later_projections:
        states.append(activation(torch.baddbmm(projection, recurrent_matrix, states[-1])))
    return states


def apply_lstm(x: Tensor, weights: Weights, name: str, activation: Activation) -> list[Tensor]:
    """Run the LSTM layer `name` of `weights` over `x`, and return the hidden state after each bar.

    Shapes are as in `apply_elman`. The gate order is input, forget, output, candidate. `activation`
    is applied to the candidate and to the cell state.
    """
    projections, recurrent_matrix = project_inputs(x, weights, name)
    hidden_size = recurrent_matrix.shape[-1]
    states: list[Tensor] = []
    cell_state = x.new_zeros(())
    for projection in projections:
        preactivation = torch.baddbmm(projection, recurrent_matrix, states[-1]) if states else projection
        gates, candidate = preactivation.split([3 * hidden_size, hidden_size], 1)
        input_gate, forget_gate, output_gate = torch.sigmoid(gates).chunk(3, 1)
        cell_state = torch.addcmul(forget_gate * cell_state, input_gate, activation(candidate))
        states.append(output_gate * activation(cell_state))
    return states


def apply_gru(x: Tensor, weights: Weights, name: str, activation: Activation) -> list[Tensor]:
    """Run the GRU layer `name` of `weights` over `x`, and return the hidden state after each bar.

    Shapes are as in `apply_elman`. The gate order is reset, update, candidate. `activation` is
    applied to the candidate.
    """
    recurrent_matrix = weights[f"{name}.loop"]
    hidden_size = recurrent_matrix.shape[-1]
    gate_matrix, candidate_matrix = recurrent_matrix.reshape(len(x), -1, hidden_size).split(
        [2 * hidden_size, hidden_size], 1
    )
    gate_inputs, candidate_inputs = dense(x, weights, name).split([2 * hidden_size, hidden_size], 1)
    states = [x.new_zeros(len(x), hidden_size, x.shape[-1])]
    for gate_input, candidate_input in zip(gate_inputs.unbind(2), candidate_inputs.unbind(2), strict=True):
        reset, update = torch.baddbmm(gate_input, gate_matrix, states[-1]).sigmoid_().chunk(2, 1)
        candidate = activation(torch.addcmul(candidate_input, reset, torch.bmm(candidate_matrix, states[-1])))
        states.append(torch.lerp(candidate, states[-1], update))
    return states[1:]


def stack_states(states: list[Tensor]) -> Tensor:
    """Stack the hidden `states` of successive bars into shape (members, hidden, bars, batch)."""
    return torch.stack(states, 2)


def expand_directions(x: Tensor) -> Tensor:
    """Duplicate each member of `x` along axis 0: its window oldest first, then newest first."""
    return torch.stack([x, x.flip(2)], 1).flatten(0, 1)


def concat_directions(states: Tensor) -> Tensor:
    """Reshape `states` from (2 * members, hidden, ...) to (members, 2 * hidden, ...)."""
    return states.reshape(len(states) // 2, -1, *states.shape[2:])


def align_directions(sequences: Tensor) -> Tensor:
    """Concatenate the two directions' features of `sequences`, with the backward one in bar order.

    Shape (2 * members, hidden, bars, batch) becomes (members, 2 * hidden, bars, batch).
    """
    forwards, backwards = sequences.unflatten(0, (-1, 2)).unbind(1)
    return torch.cat([forwards, backwards.flip(2)], 1)


def apply_normalization(x: Tensor, axis: int, weights: Weights, name: str) -> Tensor:
    """Standardize `x` along `axis`, then apply the learned gain and shift `name` of `weights`.

    Axis 1 gives layer normalization, and the last axis gives batch normalization.
    """
    if axis == 1:
        centred = x - x.mean(1, keepdim=True)
        standardized = centred * torch.rsqrt(centred.square().mean(1, keepdim=True) + 1e-5)
    else:
        standardized = functional.layer_norm(x, x.shape[-1:])
    shape = (*x.shape[:2], *[1] * (x.dim() - 2))
    return torch.addcmul(
        weights[f"{name}.shift"].reshape(shape), weights[f"{name}.gain"].reshape(shape), standardized
    )


def init_normalization_weights(name: str, feature_count: int) -> WeightArrays:
    """Initialize the normalization layer `name` for `feature_count` features: gain 1, shift 0."""
    return {f"{name}.gain": np.ones(feature_count), f"{name}.shift": np.zeros(feature_count)}

"""Each network against a NumPy reference implementation of its equations."""

import numpy as np
import pytest
import torch
from scipy.special import erf, expit

from predictors.models.birnn import GRU, LSTM, BiLSTM, BiRNN
from predictors.models.cgm import CGM
from predictors.models.fastrnn import FastRNN
from predictors.models.gan import GAN
from predictors.models.sugeno import SugenoRules
from predictors.settings import ModelSettings
from predictors.training.batches import Batch
from predictors.training.stack import StackHyperparameters

INPUT_NAMES = ("open", "close")
ACTIVATIONS = {
    "tanh": np.tanh,
    "sigmoid": expit,
    "relu": lambda a: np.maximum(a, 0),
    "gelu": lambda a: a * (1 + erf(a / np.sqrt(2))) / 2,
}


def apply_leaky_relu(a):
    return np.where(a > 0, a, 0.2 * a)


class NetworkCase:
    """A network with random weights and biases, and windows of shape (samples, bars, inputs)."""

    def __init__(self, network_class, protocol="default", sample_count=1, bar_count=4, **overrides):
        rng = np.random.default_rng(0)
        self.network = network_class(ModelSettings(protocol=protocol))
        settings = {**self.network.fixed, **overrides}
        initial_weights = self.network.initial_weights(settings, len(INPUT_NAMES), rng)
        self.arrays = {name: rng.normal(0, 0.6, array.shape) for name, array in initial_weights.items()}
        self.windows = rng.normal(size=(sample_count, bar_count, len(INPUT_NAMES)))
        self.weights = {
            name: torch.tensor(array[None], requires_grad=True) for name, array in self.arrays.items()
        }
        self.x = torch.tensor(self.windows.T[None].copy())
        self.members = StackHyperparameters([settings], INPUT_NAMES, "cpu")

    def compute_output(self):
        return self.network.forward(self.weights, self.x, self.members).item()

    def get_layer(self, name, direction=()):
        """Return the input weights, recurrent weights and biases, each with a leading gate axis."""
        matrix, recurrent_matrix, bias = (
            self.arrays[name + suffix][direction] for suffix in ("", ".loop", ".bias")
        )
        return matrix.reshape(*bias.shape, -1), recurrent_matrix, bias

    def apply_dense(self, name, vector):
        bias = self.arrays[f"{name}.bias"].ravel()
        return self.arrays[name].reshape(len(bias), -1) @ vector + bias


def run_reference_elman(sequence, layer, f):
    (w,), (u,), (b,) = layer
    h = np.zeros(len(b))
    return [h := f(w @ x + u @ h + b) for x in sequence]


def run_reference_lstm(sequence, layer, f):
    w, u, b = layer
    h = c = np.zeros(b.shape[1])
    states = []
    for x in sequence:
        i, forget, o, g = w @ x + u @ h + b
        c = expit(forget) * c + expit(i) * f(g)
        states.append(h := expit(o) * f(c))
    return states


def run_reference_gru(sequence, layer, f=np.tanh):
    w, u, b = layer
    h = np.zeros(b.shape[1])
    states = []
    for x in sequence:
        r, z = expit(w[:2] @ x + u[:2] @ h + b[:2])
        states.append(h := (1 - z) * f(w[2] @ x + b[2] + r * (u[2] @ h)) + z * h)
    return states


@pytest.mark.parametrize("activation", ["tanh", "sigmoid", "relu"])
@pytest.mark.parametrize(
    ("network_class", "cell"),
    [
        (BiRNN, run_reference_elman),
        (LSTM, run_reference_lstm),
        (BiLSTM, run_reference_lstm),
        (GRU, run_reference_gru),
    ],
)
def test_recurrent_network_matches_reference(network_class, cell, activation):
    case, f = NetworkCase(network_class, hidden=3, layers=2, activation=activation), ACTIVATIONS[activation]
    sequence = case.windows[0]
    for name in ("layer0", "layer1"):
        forwards = cell(sequence, case.get_layer(name, 0), f)
        if network_class.direction_count == 1:
            sequence, final = forwards, forwards[-1]
        else:
            backwards = cell(sequence[::-1], case.get_layer(name, 1), f)
            sequence, final = np.hstack([forwards, backwards[::-1]]), np.r_[forwards[-1], backwards[-1]]
    assert case.compute_output() == pytest.approx(case.apply_dense("head", final)[0], rel=1e-10)


def test_birnn_loss_upweights_large_errors():
    case = NetworkCase(BiRNN, "paper", sample_count=2, hidden=2, layers=1, alpha=0.1, beta=2, epsilon=1e-4)
    case.network.forecast_next_close = lambda *_: torch.tensor([[1.0, 1.0]])
    batch = Batch(case.x, torch.tensor([[1.05, 1.25]]), torch.ones(1, 2), torch.zeros(1, 2), None, None)
    loss = case.network.compute_loss(case.weights, batch, case.members, torch.tensor([[0.5]]))
    expected = [0.05**2 / (1.05**2 + 1e-4) / 0.5, 2 * 0.25**2 / (1.25**2 + 1e-4) / 0.5]
    np.testing.assert_allclose(loss[0], expected, rtol=1e-5)


def test_birnn_error_is_minimal_at_mean_log_return():
    """Uncorrected MSPE would be minimal at -1.5 σ, which is -0.075 here."""
    shocks = torch.special.ndtri(torch.linspace(0, 1, 20_001, dtype=torch.float64)[None, 1:-1])
    batch = Batch(None, shocks, torch.full_like(shocks, 0.05), torch.ones_like(shocks), None, None)
    outputs = np.linspace(-0.1, 0.1, 41)
    errors = [
        BiRNN(ModelSettings()).compute_errors(torch.full_like(shocks, output), batch).mean()
        for output in outputs
    ]
    assert outputs[np.argmin(errors)] == pytest.approx(0, abs=0.006)


def test_fastrnn_matches_reference():
    case = NetworkCase(FastRNN, layers=2, width0=3, width1=2)
    sequence = case.windows[0]
    for name in ("layer0", "layer1"):
        w, u, b = case.get_layer(name)
        alpha, beta = expit(case.arrays[f"{name}.alpha"].item()), expit(case.arrays[f"{name}.beta"].item())
        h = np.zeros(len(b))
        sequence = [h := alpha * apply_leaky_relu(w @ x + u @ h + b) + beta * h for x in sequence]
    assert case.compute_output() == pytest.approx(case.apply_dense("head", h)[0], rel=1e-10)


def normalize_values(values, axis, case, name):
    standardized = (values - values.mean(axis, keepdims=True)) / np.sqrt(
        values.var(axis, keepdims=True) + 1e-5
    )
    return standardized * case.arrays[f"{name}.gain"] + case.arrays[f"{name}.shift"]


def compute_gan_losses(case):
    """Return the generator's loss and the discriminator's."""

    def generate_bar(window):
        states = run_reference_lstm(
            run_reference_lstm(window, case.get_layer("layer0"), np.tanh), case.get_layer("layer1"), np.tanh
        )
        return apply_leaky_relu(case.apply_dense("head", states[-1]))

    def compute_real_probabilities(windows):
        activations = windows.transpose(0, 2, 1).reshape(len(windows), -1)
        for name in ("judge0", "judge1", "judge2"):
            activations = apply_leaky_relu(
                normalize_values(
                    np.array([case.apply_dense(name, row) for row in activations]), 0, case, name
                )
            )
        return expit([case.apply_dense("judge", row)[0] for row in activations])

    real, fake = case.windows, case.windows.copy()
    fake[:, -1] = [generate_bar(window[:-1]) for window in real]
    adversarial_loss = np.log(1 - compute_real_probabilities(fake)).mean()
    generator_loss = 0.7 * ((fake - real)[:, -1] ** 2).mean() + 0.3 * adversarial_loss
    return generator_loss, -np.log(compute_real_probabilities(real)).mean() - adversarial_loss


@pytest.mark.parametrize("name", ["head", "layer0.loop", "judge0", "judge2.gain"])
def test_gan_gradients_match_generator_and_discriminator_losses(name):
    case = NetworkCase(GAN, "paper", sample_count=6, bar_count=GAN.window + 1, width=2)
    case.network.compute_loss(case.weights, Batch(case.x, *[None] * 5), case.members, None).mean().backward()
    loss_index, initial_losses = int(name.startswith("judge")), compute_gan_losses(case)
    case.arrays[name].flat[1] += 1e-7
    finite_difference = (compute_gan_losses(case)[loss_index] - initial_losses[loss_index]) / 1e-7
    assert case.weights[name].grad.flatten()[1].item() == pytest.approx(finite_difference, rel=1e-3, abs=1e-7)


@pytest.mark.parametrize(("protocol", "conditional"), [("default", False), ("paper", True)])
def test_cgm_matches_reference(protocol, conditional):
    case = NetworkCase(CGM, protocol, hidden=3, filters=2, activation="gelu", conditional=conditional)
    f = ACTIVATIONS["gelu"]

    def apply_convolution(sequence, name, kernel):
        padded = np.vstack([np.zeros((kernel - 1, len(sequence[0]))), sequence])
        return f(
            np.array(
                [case.apply_dense(name, padded[t : t + kernel][::-1].ravel()) for t in range(len(sequence))]
            )
        )

    sequence = case.windows[0]
    first = apply_convolution(sequence, "conv", 3)
    gru_states = run_reference_gru(sequence, case.get_layer("gru"))
    branches = {
        "conv": np.hstack([apply_convolution(first, f"conv{kernel}", kernel) for kernel in (1, 2, 3)]),
        "gru": np.add(*(run_reference_gru(gru_states, case.get_layer("gru_pair", side)) for side in (0, 1))),
        "mlp": np.array(
            [f(case.apply_dense("mlp_pair", f(case.apply_dense("mlp", row)))) for row in sequence]
        ),
    }
    joined = np.hstack([normalize_values(v, 1, case, k) if conditional else v for k, v in branches.items()])
    final = np.r_[
        run_reference_gru(joined, case.get_layer("top", 0))[-1],
        run_reference_gru(joined[::-1], case.get_layer("top", 1))[-1],
    ]
    output = case.apply_dense("head", final)[0]
    assert case.compute_output() == pytest.approx(expit(output) if protocol == "paper" else output, rel=1e-10)


def build_sugeno_design(state, x):
    """Return a row for each sample: each rule's normalized firing strength times (inputs, 1)."""
    memberships = np.exp(-(((x[:, :, None] - state["centres"]) / state["widths"]) ** 2))
    firing = np.einsum("ni,nj,nk->nijk", *memberships.transpose(1, 0, 2)).reshape(len(x), 8)
    terms = np.c_[x, np.ones(len(x))]
    return ((firing / firing.sum(axis=1, keepdims=True))[:, :, None] * terms[:, None]).reshape(len(x), -1)


@pytest.mark.parametrize("dimensions", [12, 44], ids=["least-squares", "all-parameters"])
def test_sugeno_rules_match_reference(dimensions):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(3000, 3)).astype("f4")
    y = (np.abs(x[:, 0]) + rng.normal(size=3000)).astype("f4")
    rules = SugenoRules(x, y, np.arange(3), shrink_to_zero=True)
    points = torch.tensor(rng.uniform(-0.6, 0.6, (3, dimensions))).float()
    for point, error in zip(points, rules.compute_mse(points), strict=True):
        state = rules.decode_point(point.numpy(), x, np.c_[x[:, 1] ** 2, y])
        design, consequents = build_sugeno_design(state, x), state["consequents"][1].ravel()
        if dimensions == 12:
            ridge = np.linalg.solve(design.T @ design + 100 * np.eye(32), design.T @ y)
            np.testing.assert_allclose(consequents, ridge, atol=1e-4)
        np.testing.assert_allclose(
            SugenoRules.predict_targets(state, x)[:, 1], design @ consequents, atol=1e-5
        )
        assert error.item() == pytest.approx(np.mean((design @ consequents - y) ** 2), rel=1e-4)
    assert np.isfinite(SugenoRules.predict_targets(state, np.array([[1e4, -1e4, 1e4]]))).all()

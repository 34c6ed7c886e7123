"""The sizing of stacks for a GPU. No GPU is needed: its memory is mocked, and tensors are counted."""

from types import SimpleNamespace

import pytest
import torch

from morrow.pipeline.walk_forward.tasks import run_tasks
from morrow.runtime.pool import WorkerPool
from predictors.inputs.samples import Samples
from predictors.model import Model, TrainingJob
from predictors.models.birnn import GRU, LSTM, BiRNN
from predictors.models.cgm import CGM
from predictors.models.fastrnn import FastRNN
from predictors.models.gan import GAN
from predictors.settings import ModelSettings
from predictors.training.network import GPU_BYTES_PER_WORK_UNIT
from tests.markets import make_random_market
from tests.predictors.test_trainer import build_network_and_table
from tests.walk_forward import run_walk_forward
from tuners.space import decode


def count_weights(network, job, input_count):
    return sum(array.size for array in network.get_starting_weights(job, input_count).values())


@pytest.mark.parametrize("gigabytes", [2, 8, 80])
def test_stack_size_fits_device_memory(monkeypatch, gigabytes):
    device = SimpleNamespace(total_memory=gigabytes * 1e9)
    monkeypatch.setattr(torch.cuda, "get_device_properties", lambda _: device)
    network = BiRNN(ModelSettings(budget="paper", device="cuda"))
    jobs = [TrainingJob(None, {**network.fixed, "hidden": 100}, seed, 1000) for seed in range(200)]
    stacks = [job_indices for _, job_indices in network.group_jobs(jobs, 11)]
    required_bytes = (
        max(map(len, stacks)) * count_weights(network, jobs[0], 11) * 128 * GPU_BYTES_PER_WORK_UNIT
    )
    assert device.total_memory / 2 < required_bytes <= device.total_memory
    assert sorted(job_index for stack in stacks for job_index in stack) == list(range(200))


@pytest.mark.parametrize("network_class", [BiRNN, LSTM, GRU, FastRNN, GAN, CGM])
def test_narrowest_network_saves_under_quarter_of_memory_budget_for_backward(network_class):
    network, table = build_network_and_table(network_class, budget="quick")
    settings = {**network.fixed, **decode(network.space, [-1] * len(network.space))}
    job, saved_bytes = TrainingJob(None, settings, 0, sample_count=1, is_final=False), {}

    def record_tensor(tensor):
        saved_bytes[tensor.untyped_storage().data_ptr()] = min(
            tensor.untyped_storage().nbytes(), tensor.nbytes
        )
        return tensor

    with torch.autograd.graph.saved_tensors_hooks(record_tensor, lambda tensor: tensor):
        network.train([job], [Samples.select_labelled_as_of(table, None, 499)])
    work = count_weights(network, job, len(table.names)) * network.get_batch_size(settings)
    assert 0 < sum(saved_bytes.values()) < work * GPU_BYTES_PER_WORK_UNIT / 4


@pytest.mark.parametrize(("device", "uses_workers"), [("cpu", True), ("cuda", False)])
def test_local_gpu_tasks_bypass_worker_pool(monkeypatch, device, uses_workers):
    submitted, map_unordered = [], WorkerPool.map_unordered
    monkeypatch.setattr(Model, "device", device)
    monkeypatch.setattr(
        WorkerPool,
        "map_unordered",
        lambda pool, *arguments: submitted.append(arguments[0]) or map_unordered(pool, *arguments),
    )
    run_walk_forward(make_random_market(2, 300), "ridge", 250)
    assert (run_tasks in submitted) == uses_workers

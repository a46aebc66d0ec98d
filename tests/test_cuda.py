"""The CUDA path: bfloat16, graph capture and replay. Skipped without a GPU."""

import random

import pytest
import torch
from torch import nn
from wrappers import make_separated_classes

import advcost
from advcost import torch_state
from advcost.costs import RULE_NAMES
from advcost.cuda_graph import CudaGraph
from advcost.objectives import Untargeted
from advcost.search.slots import SlotSearch
from advcost_loaders.models.build import build_network
from advcost_study.config import CostConfig, TrainingConfig
from advcost_study.training.step import TrainingStep

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


@pytest.fixture
def batch():
    torch.manual_seed(0)
    return torch.rand(64, 3, 32, 32, device="cuda"), torch.arange(64, device="cuda") % 10


def build_resnet(site=None):
    model = build_network("cifar_resnet", 10, blocks=1).model
    return (advcost.add_pni(model, site) if site else model).cuda().eval()


def test_replay_gives_the_gradient_of_new_inputs(batch):
    images, labels = batch
    engine = advcost.Engine(build_resnet(), images)
    with engine.activate(0):
        gradient = engine.make_gradient_function(Untargeted().compute_loss)
        eager = gradient(images, labels, labels)[0]
        for _ in range(4):
            gradient(1 - images, labels, labels)
        replayed = gradient(images, labels, labels)[0]
    assert engine.precision == "bfloat16" and engine.optimized.forward.graphs
    assert (eager - replayed).norm() < 0.02 * eager.norm()


@pytest.mark.parametrize("compiled", [False, True])
@pytest.mark.parametrize("site", ["weights", "activations"])
def test_replay_redraws_noise_and_follows_the_seed(batch, site, compiled):
    images, _ = batch
    engine = advcost.Engine(build_resnet(site), images, compiled=compiled)

    def sample_count(seed):
        with engine.activate(seed):
            return torch.stack([engine.compute_fast_logits(images) for _ in range(200)])

    sample_count(0)
    first, again = sample_count(1), sample_count(1)
    with engine.activate(2):
        exact = torch.stack([engine.compute_logits(images) for _ in range(200)])
    assert engine.optimized.forward.graphs
    assert torch.equal(first, again)
    assert first.std(0).mean().item() == pytest.approx(exact.std(0).mean().item(), rel=0.2)


@pytest.mark.parametrize(
    "change", [lambda x: x * random.uniform(0.5, 1), lambda x: x / max(x.max().item(), 1)]
)
def test_models_that_use_the_host_are_not_captured(batch, change):
    model = build_resnet()
    model.register_forward_pre_hook(lambda _, inputs: change(inputs[0]))
    engine = advcost.Engine(model, batch[0])
    assert not isinstance(engine.optimized.forward, CudaGraph)
    assert (advcost.pgd(engine, *batch, eps=0.03) - batch[0]).abs().max() <= 0.03 + 1e-6


def test_a_cpu_model_is_attacked_on_the_gpu_and_stays_put(batch):
    model, images = build_resnet().cpu(), batch[0].cpu()
    labels = model(images).argmax(1)
    attacked = advcost.pgd(model, images, labels, eps=0.1, restarts=2, batch_size=24)
    loss = nn.functional.cross_entropy
    assert loss(model(attacked), labels) > loss(model(images), labels)
    assert next(model.parameters()).device.type == "cpu"
    result = advcost.robust_accuracy(model, images, labels, eps=0.1, keep_images=True)
    right = model(result.adversarial).argmax(1) == labels
    assert (result.correct.bool() != right).sum() <= 1
    assert result.mean <= (model(attacked).argmax(1) == labels).float().mean() + 1 / 64


def test_an_rnn_is_attacked_in_evaluation_mode():
    class Reader(nn.LSTM):
        def forward(self, rows):
            return super().forward(rows)[0][:, -1]

    model, rows = Reader(6, 3, batch_first=True).cuda(), torch.rand(20, 4, 6)
    assert (advcost.pgd(model, rows, torch.arange(20) % 3, eps=0.1) - rows).abs().max() > 0.09


def test_starts_are_the_same_on_both_devices(batch):
    from advcost.random_keys import compute_image_keys, sample_uniform

    images = batch[0]
    on_gpu = sample_uniform(compute_image_keys(images, 3), 100).cpu()
    assert torch.equal(on_gpu, sample_uniform(compute_image_keys(images.cpu(), 3), 100))


@pytest.mark.parametrize("costs", [None, CostConfig(sensitive=2)])
def test_a_captured_training_step_learns(batch, costs):
    training = TrainingConfig("data", "cifar_resnet", eps=0.004, costs=costs, augmentation="none")
    training_step = TrainingStep(
        build_resnet("weights").train(),
        training,
        training.costs and training.costs.build_matrix(list("0123456789")),
    )
    losses = [training_step(*batch, 1.0).item() for _ in range(150)]
    assert training_step.run_step.graphs
    assert losses[-1] < losses[0] / 2


def test_a_captured_step_takes_mixed_labels_and_leaves_frozen_layers_unchanged(batch):
    costs, model = CostConfig(sensitive=2), build_resnet().train()
    frozen = model.network.conv.requires_grad_(False).weight
    expected, targets = frozen.clone(), nn.functional.one_hot(batch[1]).float()
    training = TrainingConfig("data", "cifar_resnet", eps=0.004, costs=costs, augmentation="none")
    training_step = TrainingStep(model, training, costs.build_matrix(list("0123456789")))
    mixed = 0.9 * targets + 0.1 * targets.flip(0)
    losses = [training_step(batch[0], mixed, 1.0).item() for _ in range(50)]
    assert training_step.run_step.graphs and losses[-1] < losses[0]
    assert torch.equal(frozen, expected)


@pytest.mark.parametrize("norm", ["linf", "l2"])
@pytest.mark.parametrize("site", [None, "weights", "activations"])
@pytest.mark.parametrize("rule", RULE_NAMES)
def test_a_search_step_never_synchronizes(batch, monkeypatch, norm, site, rule):
    run_step, capture_flags = SlotSearch.run_step, []

    def run_checked_step(*arguments):
        capture_flags.append(torch.cuda.is_current_stream_capturing())
        torch.cuda.set_sync_debug_mode("error")
        try:
            return run_step(*arguments)
        finally:
            torch.cuda.set_sync_debug_mode("default")

    monkeypatch.setattr(SlotSearch, "run_step", run_checked_step)
    costs, eps = advcost.CostMatrix.from_groups(10, [0, 1]), {"linf": 0.03, "l2": 1.0}[norm]
    advcost.robust_cost(build_resnet(site), *batch, costs, eps=eps, norm=norm, rule=rule)
    assert any(capture_flags)


@pytest.mark.parametrize(("norm", "eps"), [("linf", 16 / 255), ("l2", 0.7)])
def test_a_captured_search_finds_what_the_cpu_finds(monkeypatch, norm, eps):
    model, images, labels = make_separated_classes(10, 400)
    costs = advcost.CostMatrix(abs(torch.arange(10)[:, None] - torch.arange(10)))
    on_gpu = advcost.robust_cost(model, images, labels, costs, eps=eps, norm=norm)
    monkeypatch.setattr(torch_state, "get_default_device", lambda: torch_state.CPU)
    on_cpu = advcost.robust_cost(model, images, labels, costs, eps=eps, norm=norm)
    assert on_cpu.mean > 0.1 and on_gpu.mean == pytest.approx(on_cpu.mean, rel=0.02)

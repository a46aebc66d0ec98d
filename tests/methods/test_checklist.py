"""The obfuscation checks, on models whose robust accuracy is known."""

import numpy as np
import pytest
import torch
from torch import nn
from wrappers import Around, add_noise, make_separated_classes, noisy_gradient, round_to_levels

import advcost
from advcost.blackbox import run_spsa_attack
from advcost.checklist import evaluate_checklist
from advcost.obfuscation import run_checklist_attacks
from advcost.threat import Linf


class Decoy(nn.Module):
    """Strong injected noise, in a layer so wide that one draw says little about the mean."""

    def __init__(self, model):
        super().__init__()
        self.model = model

    def forward(self, images):
        flat = images.flatten(1)
        return self.model(flat) + 1.5 * torch.sin(
            60 * flat[:, :190] + 7 * torch.rand_like(flat[:, :190])
        ).view(-1, 10, 19).mean(2)


@pytest.mark.parametrize(
    ("trained_at", "wrap", "verdict", "failing"),
    [
        (0, Around, "not detected", None),
        (0.1, Around, "not detected", None),
        (0, lambda model: Around(model, round_to_levels), "obfuscated", "black box"),
        (0, lambda model: Around(model, torch.Tensor.detach), "obfuscated", "unbounded"),
        (0, lambda model: Around(model, after=lambda z: 1000 * z), "obfuscated", "black box"),
        (0, lambda model: Around(model, noisy_gradient), "obfuscated", "EoT"),
        (0, Decoy, "obfuscated", "EoT"),
        (0, lambda model: advcost.add_pni(model), None, None),
    ],
    ids=["plain", "trained", "rounded", "cut", "saturated", "noisy gradient", "decoy", "noise"],
)
def test_verdicts_on_controls(trained_on_digits, scored, trained_at, wrap, verdict, failing):
    model = wrap(trained_on_digits(trained_at))
    if verdict is None:
        verdict, failing = "obfuscated", "EoT"
        for name, value in model.named_parameters():
            value.data.fill_(0.8) if name.endswith("alpha") else None
    result = advcost.check_obfuscation(model, *scored, eps=0.1, queries=400)
    assert result.verdict == verdict, str(result)
    assert failing is None or {c.name: c.outcome for c in result.checks}[failing] == "fails"


def test_queries_that_cannot_change_a_check_are_saved(trained_on_digits, scored):
    results, queries = [], []
    for stop_early in (True, False):
        engine = advcost.Engine(trained_on_digits(0), scored[0])
        with engine.activate(0):
            case = engine.to_device(scored[0]), scored[1].to(engine.device)
            results.append(
                evaluate_checklist(
                    run_checklist_attacks(
                        engine,
                        None,
                        *case,
                        threat=Linf(0.2),
                        queries=400,
                        seed=0,
                        stop_early=stop_early,
                    )[0]
                )
            )
        queries.append(engine.queries)
    assert [c.outcome for c in results[0].checks] == [c.outcome for c in results[1].checks]
    assert (
        results[0].accuracies["score_based"].mean()
        <= results[1].accuracies["score_based"].mean() + 0.02
    )
    assert queries[0] < queries[1] / 2


def test_a_plain_model_that_gives_all_noise_one_class_is_not_obfuscated():
    def brightness(_module, _inputs, flat):
        level = 20 * (flat.mean(1) - 0.5).where(flat.std(1) < 0.2, 0.5)
        return torch.stack([-level, level], 1)

    model = nn.Flatten()
    model.register_forward_hook(brightness)
    images = torch.linspace(0.2, 0.8, 200).view(-1, 1, 1, 1).repeat(1, 3, 8, 8)
    result = advcost.check_obfuscation(model, images, model(images).argmax(1), eps=0.05, queries=40)
    assert result.verdict == "not detected", str(result)


@pytest.mark.parametrize("levels", [0.25, 1, 2, 8, 32])
@pytest.mark.parametrize("kind", ["linear", "plain", "trained"])
def test_healthy_models_pass_at_every_eps(trained_on_digits, scored, kind, levels):
    if kind == "linear":
        model, *case = make_separated_classes(10, 200)
    else:
        model, case = trained_on_digits(0.1 * (kind == "trained")), [each[:200] for each in scored]
    result = advcost.check_obfuscation(model, *case, eps=levels / 255, queries=40)
    assert "fails" not in {check.outcome for check in result.checks}, str(result)


def test_accuracy_that_rises_with_eps_fails_the_sweep():
    names = "one_step white_box score_based unbounded random eot sweep_0.5 sweep_2 sweep_4"
    shares = {name: np.zeros(200) for name in names.split()} | {"sweep_4": np.arange(200) % 2}
    assert [each.name for each in evaluate_checklist(shares).checks if each.outcome == "fails"] == [
        "eps sweep"
    ]


def test_too_few_images_are_inconclusive(trained_on_digits, scored):
    few = (each[:20] for each in scored)
    assert (
        advcost.check_obfuscation(trained_on_digits(0.1), *few, eps=0.1, queries=40).verdict
        == "inconclusive"
    )


def test_the_black_box_attack_averages_its_queries_within_its_budget(trained_on_digits, scored):
    seen = []
    model = Around(trained_on_digits(0), lambda x: seen.append(x.cpu()) or add_noise(x))
    engine = advcost.Engine(model, scored[0], passes=0)
    assert engine.profile.is_stochastic
    seen.clear()
    with engine.activate(0):
        run_spsa_attack(
            engine, engine.to_device(scored[0]), scored[1].to(engine.device), Linf(0.1), 80
        )
    assert len(seen) == 80 + 20 and np.array_equal(seen[0], seen[1])

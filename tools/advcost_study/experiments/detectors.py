"""Every detector of obfuscated gradients on one model, and the accuracy that is really left."""

from typing import Any

import numpy as np
from torch import Tensor, nn

from advcost.arrays import Arrays
from advcost.checklist import EOT_SAMPLE_COUNT
from advcost.costs import CostMatrix
from advcost.engine import Engine
from advcost.obfuscation import (
    build_error_search,
    measure_accuracies,
    run_checklist_attacks,
    run_gradient_test,
)
from advcost.objectives import Untargeted
from advcost.pgd_attack import PgdAttack
from advcost.pgd_loop import compute_step_sizes
from advcost_study.config import RunConfig
from advcost_study.experiments.exact import build_relu_solver, find_highest_costs


def run_detectors(
    engine: Engine,
    surrogate: Engine | None,
    base: Engine,
    run: RunConfig,
    images: Tensor,
    labels: Tensor,
) -> Arrays:
    """The checklist's arrays, and the accuracy under three more attacks.

    Those are the search, PGD with as many passes as EoT, and the search on the unwrapped `base`.
    """
    threat, seed = run.threat, run.seed
    settings: dict[str, Any] = {"threat": threat, "queries": run.queries, "seed": seed}
    arrays, _ = run_checklist_attacks(
        engine, surrogate, images, labels, step_count=run.steps, **settings
    )
    attacked = {"equal_passes": images}
    if engine.profile.is_differentiable:
        step_sizes = compute_step_sizes(threat.eps, run.steps * EOT_SAMPLE_COUNT, threat.eps / 4)
        attack = PgdAttack(engine, Untargeted(), threat, step_sizes, seed=seed)
        attacked["equal_passes"] = attack(images, labels).images
    attacked["search"] = build_error_search(engine, threat, seed=seed)(images, labels).images
    with base.activate(seed):
        attacked["base_search"] = build_error_search(base, threat, seed=seed)(images, labels).images
    arrays |= {name: measure_accuracies(engine, x, labels) for name, x in attacked.items()}
    tested = run_gradient_test(engine, images, labels, arrays["white_box"], **settings)
    return arrays | {"gradient_test": tested}


def solve_accuracy(engine: Engine, run: RunConfig, images: Tensor, labels: Tensor) -> Arrays:
    """A perceptron's exact accuracy in L-infinity. The solver gets what the search cannot break."""
    layers = [module for module in engine.model.modules() if isinstance(module, nn.Linear)]
    attacked = build_error_search(engine, run.threat, seed=run.seed)(images, labels).images
    exact = measure_accuracies(engine, attacked, labels)
    rows, costs = np.flatnonzero(exact).tolist(), CostMatrix.zero_one(engine.profile.class_count)
    solver = build_relu_solver(*layers)
    exact[rows] -= find_highest_costs(solver, images[rows], labels[rows], costs, run.threat.eps)
    return {"exact": exact}

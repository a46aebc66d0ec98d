"""The attacks that add the most cost, kept as they were found and written as files."""

__lazy_modules__ = ["torch", "advcost.search.attack", "advcost_audit.audit"]

from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from advcost.arrays import concatenate_arrays
from advcost.search.attack import Search
from advcost.threat import ThreatModel
from advcost_audit.audit import Audit
from advcost_audit.findings import Findings
from advcost_study.store import Result

EXAMPLE_COUNT = 4  # for each rule


def quantise_attack(clean: Tensor, attacked: Tensor, threat: ThreatModel) -> Tensor:
    """An image of whole grey levels within eps: each change is rounded, or else truncated.

    Only the pixels that a projection would move are truncated, which under L2 is all of them.
    """
    base, change = (clean * 255).round(), (attacked - clean) * 255
    rounded = (base + change.round()) / 255
    is_allowed = (threat.project(rounded, clean) - rounded).abs() < 1e-6
    return rounded.where(is_allowed, (base + (change + 1e-4 * change.sign()).trunc()) / 255)


def compute_examples(findings: Findings, audit: Audit, search: Callable[[str], Search]) -> Result:
    """Each example holds three images and their decisions: clean, attacked and quantised."""
    engine, parts, rules = audit.engine, [], []
    for name in findings.choice.select_finalists(list(findings.rules)):
        curve = findings.curves[name]
        indices = np.argsort(-(curve.attacked - curve.clean).image_means, kind="stable")[
            :EXAMPLE_COUNT
        ]
        with engine.activate(audit.options.seed):
            clean, labels = audit.scored[indices].to_tensors(engine.device, engine.dtype)
            attacked = search(name)(clean, labels).images
            images = torch.stack(
                [clean, attacked, quantise_attack(clean, attacked, findings.threat)], 1
            )
            scoring = [findings.rules[name]], audit.weighted_costs
            decisions = np.hstack(
                [
                    engine.compute_decisions(each, labels, *scoring)[:, 0]
                    for each in images.unbind(1)
                ]
            )
        parts.append(
            {"points": images.float().cpu().numpy(), "answers": decisions, "rows": indices}
        )
        rules += [name] * len(indices)
    return {"rules": rules}, concatenate_arrays(parts)


def write_examples(findings: Findings, directory: Path) -> list[list[tuple[Path, str]]]:
    """Captioned files, for those of the best input-dependent rule where the attack did add cost.

    An attack that rounding would undo is saved as an array, and only its change is pictured.
    """
    record, actions = findings.records["examples"], findings.costs.actions
    captioned: list[list[tuple[Path, str]]] = []
    for old in directory.glob("[0-9]_*"):
        old.unlink()
    directory.mkdir(exist_ok=True)
    for index, rule in enumerate(record.facts["rules"]):
        images, decisions, image_index = (
            record[name][index] for name in ("points", "answers", "rows")
        )
        costs = findings.weighted_costs.values[decisions, truth := findings.labels[image_index]]
        if rule != findings.best_input_dependent or costs[1] <= costs[0]:
            continue
        number = len(captioned) + 1
        survives = costs[2] >= costs[1] and (images[2] != images[0]).any()
        change, action = images[1 + survives] - images[0], actions[decisions[1 + survives]]
        size = f"up to {255 * np.abs(change).max():.3g}/255 in a pixel"
        panels = {
            "clean": (images[0], f"Truly “{actions[truth]}”. Clean: “{actions[decisions[0]]}”."),
            "change": (
                0.5 + change / (2 * np.abs(change).max() or 1),
                f"The change, {size}, magnified.",
            ),
        }
        if survives:
            panels["attacked"] = images[2], f"Attacked: “{action}”."
        else:
            np.save(directory / f"{number}_attacked.npy", images[1])
            panels["change"] = (
                panels["change"][0],
                f"{panels['change'][1]} With it: “{action}”.",
            )
        for kind, (pixels, _) in panels.items():
            levels = np.rint(255 * np.moveaxis(pixels, 0, -1)).astype(np.uint8)
            Image.fromarray(levels).save(directory / f"{number}_{kind}.png")
        captioned.append(
            [(directory / f"{number}_{kind}.png", text) for kind, (_, text) in panels.items()]
        )
    return captioned

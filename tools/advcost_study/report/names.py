"""What models, rules, attacks, costs and equilibria are called in the notebooks."""

import re
from collections.abc import Iterable, Mapping
from typing import Any

import pandas as pd

from advcost.game import Equilibrium, Support
from advcost.threat import build_threat
from advcost_study.study import Study

RULES = ["MP", "MC", "MC calibrated"]
PAPER_ATTACKS = [
    f"{run}{suffix}"
    for run in ("random_target", "cost_target", "maximin")
    for suffix in ("", "_calibrated")
]
PNI_ATTACKS = ["clean", "fgsm", "fgsm_eot", "pgd", "pgd_eot"]
TITLES = {  # tables and figures show these in place of the names
    "MP": "most probable",
    "MP calibrated": "most probable, calibrated",
    "MC": "minimum cost",
    "MC calibrated": "minimum cost, calibrated",
    "MP averaged": "most probable, averaged",
    "MC averaged": "minimum cost, averaged",
    "constant": "best constant decision",
    "random_target": "random target",
    "random_target_calibrated": "random target, calibrated",
    "cost_target": "cost target",
    "cost_target_calibrated": "cost target, calibrated",
    "maximin": "maxi-min",
    "maximin_calibrated": "maxi-min, calibrated",
    "dearest_target": "highest-cost target",
    "aware": "label-aware",
    "fgsm": "FGSM",
    "fgsm_eot": "FGSM with EoT",
    "pgd": "PGD",
    "pgd_eot": "PGD with EoT",
    "strongest": "robust_accuracy",
    "accuracy": "accuracy (%)",
    "run": "attack",
}
DATASETS = {
    "cifar100": "CIFAR-100",
    "cifar10": "CIFAR-10",
    "skin": "Skin lesions",
    "imagenet_sample": "ImageNet sample",
}


def get_title(name: Any) -> Any:
    return TITLES.get(name, name) if isinstance(name, str) else name


def escape_markdown(sentence: object) -> str:
    """As Markdown that shows just those characters."""
    return re.sub(r"[\\`*_\[\]<>$&|~#]", lambda match: f"&#{ord(match[0])};", str(sentence))


def format_model(study: Study, name: str) -> str:
    train = study.get_model_config(name).train
    options, network = train.options, train.network.split(".")[0]
    if network == "cifar_resnet":
        network = f"resnet{6 * options.get('blocks', 3) + 2}"
    elif network == "denoising":
        family = "ResNeXt" if options.get("groups", 1) > 1 else "ResNet"
        network = f"denoising {family}" if options.get("denoise") else family
    network = re.sub(r"^resnet(\d+)$", r"ResNet-\1", re.sub(r"^deit_small.*", "DeiT-S", network))
    if train.pni:
        network += f" with {train.pni.granularity}wise {train.pni.site.removesuffix('s')} noise"
    return f"cost-trained {network}" if train.costs else network


def format_models(study: Study, names: Iterable[str]) -> dict[str, str]:
    """Models of equal titles are told apart by their names in the parameter file."""
    titles = {name: format_model(study, name) for name in names}
    count_titles = list(titles.values()).count
    return {
        name: f"{title} ({name})" if count_titles(title) > 1 else title
        for name, title in titles.items()
    }


def format_dataset(study: Study, model: str) -> str:
    return DATASETS.get(name := study.get_model_config(model).train.dataset, name)


def format_protocol(study: Study, model: str, name: str) -> str:
    """A PGD attack's settings, in words."""
    run = study.get_run_config(model, name)
    sentence = f"{run.steps} step{'s' * (run.steps > 1)} at eps {run.threat}"
    if run.restarts > 1:
        sentence += f", {run.restarts} restarts"
    if run.eot > 1:
        sentence += f", {run.eot} noise samples a step"
    return sentence


def format_costs(study: Study, model: str) -> str:
    config, matrix = study.get_cost_config(model), study.get_costs(model)
    if config is None or matrix is None:
        raise ValueError(f"No run of {model} has costs.")
    if config.sheet:
        return f"The file's costs run from {matrix.values.min():g} to {matrix.values.max():g}."
    members = config.select_sensitive(matrix.classes)
    listed = escape_markdown(", ".join(members[:10])) + (" and others" if members[10:] else "")
    return (
        f"{len(members)} of the {len(matrix.classes)} classes are sensitive: {listed}. "
        f"A miss costs {config.miss:g} and a false alarm {config.false_alarm:g}. Any other error "
        f"costs {config.within_sensitive:g} among the sensitive classes, and "
        f"{config.within_insensitive:g} among the rest."
    )


def format_parameters(values: Mapping[str, Any]) -> str:
    shown = dict(values)
    if values.get("eps"):
        shown["eps"] = build_threat(values["eps"], values.get("norm") or "linf")
    if values.get("own"):
        shown["own"] = list(values["own"])
    return ", ".join(
        f"{name} = {f'{value:g}' if isinstance(value, float) else value}"
        for name, value in shown.items()
    )


def format_support(support: Support, table: pd.DataFrame) -> str:
    """The rows and columns of `table` that an equilibrium plays."""
    rows, columns = (
        " or ".join(f"“{get_title(names[index])}”" for index in played)
        for names, played in zip(table.axes, support, strict=True)
    )
    return f"{rows} against {columns}" + (" (mixed)" if max(map(len, support)) > 1 else "")


def format_equilibrium(game: Equilibrium, table: pd.DataFrame) -> str:
    """In words, with its uniqueness, dominant strategies and duplicates."""
    sentence = f"{'The only equilibrium' if game.unique else 'One of many equilibria'} is "
    sentence += f"**{escape_markdown(format_support(game.support, table))}**, at {game.value:.2f}."
    for side, names in zip(["defender", "attacker"], table.axes, strict=True):
        quoted = [f"“{escape_markdown(get_title(name))}”" for name in names]
        dominant = " and ".join(quoted[index] for index in game.dominant[side])
        sentence += f" Dominant for the {side}: {dominant or 'nothing'}."
        for group in game.duplicates[side]:
            sentence += f" {' and '.join(quoted[index] for index in group)} are identical."
    return sentence

"""A study's network, built from its training configuration."""

from collections.abc import Sequence
from pathlib import Path

import torch
from torch import nn

from advcost.pni import add_pni, find_noise_layers
from advcost_loaders.models.build import Network, build_network
from advcost_loaders.models.weights import load_weights
from advcost_loaders.schema import DatasetConfig
from advcost_study.config import TrainingConfig


def build_study_network(
    config: TrainingConfig,
    dataset: DatasetConfig,
    classes: Sequence[str],
    root: Path,
    *,
    initialise: bool = True,
    start: nn.Module | None = None,
) -> Network:
    """Without `initialise` no starting weights are read, as a checkpoint will replace them.

    `start` supplies the weights instead. If it has no noise, each alpha keeps its initial value.
    """
    options = config.options
    if not initialise or start is not None:
        options = options | {"weights": None, "pretrained": False}
    network = build_network(config.network, len(classes), directory=root, **options)
    if start is not None and not find_noise_layers(start):
        _copy_weights(start, network.model)
    if pni := config.pni:
        example = torch.zeros(2, 3, dataset.image_side, dataset.image_side)
        add_pni(network.model, pni.site, pni.granularity, layers=pni.layers, example=example)
    if start is not None and find_noise_layers(start):
        _copy_weights(start, network.model)
    return network


def _copy_weights(source: nn.Module, target: nn.Module) -> None:
    try:
        target.load_state_dict(source.state_dict())
    except RuntimeError:
        raise ValueError(
            "start_from must name a model with the same network, and the same noise or none."
        ) from None


def load_trained_model(
    config: TrainingConfig,
    dataset: DatasetConfig,
    classes: Sequence[str],
    root: Path,
    weights: Path,
) -> nn.Module:
    model = build_study_network(config, dataset, classes, root, initialise=False).model
    load_weights(model, weights)
    return model.eval()

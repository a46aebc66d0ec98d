"""A model, images and a cost file to try the audit on. Nothing is downloaded."""

from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

from PIL import Image
from torch import nn

from advcost.costs import CostMatrix
from advcost.torch_state import use_seed
from advcost_audit.options import AuditOptions
from advcost_loaders.files import write_atomically
from advcost_loaders.images.datasets import load_dataset
from advcost_loaders.models.build import build_network
from advcost_loaders.models.weights import save_weights
from advcost_loaders.schema import DatasetConfig
from advcost_study.config import TrainingConfig
from advcost_study.report.tables import write_costs
from advcost_study.training.loop import train_model

CONFIG = TrainingConfig(
    "digits",
    "cifar_resnet",
    epochs=15,
    batch_size=64,
    learning_rate=0.02,
    augmentation="none",
)
EPS = 16 / 255


def network() -> nn.Module:
    """The factory. A stored demo audit names it."""
    return build_network("cifar_resnet", 10, blocks=1, width=8).model


def prepare_demo(options: AuditOptions, split: str = "test") -> AuditOptions:
    """Train on some of scikit-learn's digits, save those of `split`, and fill in the options."""
    directory = options.get_path("out") / "demo"
    weights, costs = directory / "weights.safetensors", directory / "costs.csv"
    images = directory / {"test": "images", "train": "training-images"}[split]
    splits = load_dataset(DatasetConfig(holdout=32), directory).splits
    for index, label in enumerate(splits[split].labels):
        if not (path := images / str(label) / f"{index}.png").exists():
            with write_atomically(path) as temporary_path:
                Image.fromarray(splits[split].items[index]).save(temporary_path, "PNG")
    if not costs.exists():
        write_costs(CostMatrix.from_groups(10, [3, 8], miss=20, false_alarm=2), costs)
    if not options.weights and not weights.exists():
        with use_seed(0), TemporaryDirectory() as state_directory:
            model = network()
            train_model(
                model,
                CONFIG,
                None,
                splits["train"],
                splits["holdout"],
                Path(state_directory),
                "demo",
            )
        save_weights(model, weights)
    return replace(
        options,
        model=f"{__name__}:network",
        weights=options.weights or str(weights),
        images=str(images),
        costs=str(costs),
        eps=options.eps or EPS,
    )

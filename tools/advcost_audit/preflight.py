"""What an audit derives from a model's profile, before the attacks."""

import copy
from collections.abc import Mapping
from typing import Any, Self

import torch
from torch import Tensor, nn

from advcost.engine import Engine
from advcost.model_outputs import find_logits
from advcost.model_profile import ModelProfile

REGULARISERS = ("Dropout", "DropPath", "DropBlock", "StochasticDepth", "Attention")


class TrainingModeCopy(nn.Module):
    """A copy that stays in training mode, except for normalisation and `excluded` layer types."""

    def __init__(self, model: nn.Module, excluded: tuple[str, ...] = ()) -> None:
        super().__init__()
        self.model, self.excluded = copy.deepcopy(model), ("Norm", *excluded)

    def forward(self, images: Tensor) -> Any:
        return self.model(images)

    def train(self, mode: bool = True) -> Self:
        for module in self.model.modules():
            module.training = not any(name in type(module).__name__ for name in self.excluded)
        return self


def resolve_training_noise(model: nn.Module, sample: Tensor, choice: str | None) -> nn.Module:
    """Evaluation mode is meant to disable dropout. For any other noise, the user must choose."""
    if choice is not None:
        return TrainingModeCopy(model) if choice == "keep" else model
    if Engine(model, sample, passes=0).profile.is_stochastic:
        return model
    try:
        profile = Engine(TrainingModeCopy(model, REGULARISERS), sample, passes=0).profile
        has_training_noise = profile.is_stochastic
    except Exception:  # it may have no training mode, or fail to copy
        return model
    if has_training_noise:
        raise ValueError(
            "The model has noise that evaluation mode switches off. If it is part of the defence, "
            "give --training-noise keep. If it is for training alone, give --training-noise drop."
        )
    return model


def compute_fingerprint(profile: ModelProfile) -> dict[str, Any]:
    """Logits and gradient norms on a sample. They change with any code that the model runs."""
    logits, gradient = profile.evaluate(profile.sample[:8])
    norms = torch.zeros(1) if gradient is None else gradient.flatten(1).abs().sum(1).nan_to_num()
    return {"logits": logits.tolist(), "slopes": norms.tolist()}


def has_gradients(fingerprint: dict[str, Any]) -> bool:
    """Whether most of the sample's gradients are non-zero."""
    return 2 * sum(map(bool, fingerprint["slopes"])) > len(fingerprint["slopes"])


def find_logits_accessor(profile: ModelProfile) -> str:
    """The Python that takes the logits from the model's output, such as "[0]"."""
    with profile.open_model(0):
        output = profile.model(profile.sample[:2].clone())
    if isinstance(output, Tensor):
        return ""
    if hasattr(output, "logits"):
        return ".logits"
    parts = output.items() if isinstance(output, Mapping) else enumerate(output)
    logits = find_logits(output, profile.model)
    return next((f"[{key!r}]" for key, part in parts if part is logits), "['logits']")

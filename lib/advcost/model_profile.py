"""Everything that is measured about a model before an attack, on a few sample images."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property

import torch
from torch import Tensor, nn

from advcost.model_outputs import check_output, compute_logit_scale, unmask_logits, wrap_model
from advcost.objectives import compute_target_margin
from advcost.pgd_loop import Forward
from advcost.torch_state import get_generator_states, use_attack_mode, use_ieee_float32

SAMPLE_SIZE = 16
CALL_COUNT = 10  # to detect noise
RARE_CALL_COUNT = 300  # an event on 1% of calls is seen with probability 0.95
REMEDIES = {  # by a pattern in torch's error message
    "reentrant|[Cc]heckpoint": "Switch gradient checkpointing off, or give it use_reentrant=False.",
    "Guard failed|Expected input at": "Export it with a dynamic batch size.",
    "channels": "It is given (images, channels, height, width).",
    "shapes cannot|size|height": "Is that the size that it takes? An audit has --size.",
}


class ModelProfile:
    """`sample` is on the model's device. `probe_images` are the few that each check runs on.

    `logits` are theirs, and `gradient` is None if the model is not differentiable.
    """

    def __init__(self, model: nn.Module, sample: Tensor) -> None:
        self.model, self.sample = model, sample
        is_slow = sample.is_cpu and sample[0].numel() > 2**15
        self.probe_images = torch.cat([sample, 1 - sample])[: 2 if is_slow else 4]
        try:
            self.logits, self.gradient = self.evaluate(self.probe_images)
        except (RuntimeError, AssertionError, TypeError) as error:
            if is_out_of_memory(error):
                raise
            cause = " ".join(str(error).split())[:300]
            remedy = next((text for key, text in REMEDIES.items() if re.search(key, cause)), "")
            message = f"The model fails on images of shape {tuple(sample.shape[1:])}: {cause}"
            raise ValueError(f"{message} {remedy}".strip()) from error
        self.class_count, self.is_differentiable = self.logits.shape[1], self.gradient is not None

    def tile_sample(self) -> Tensor:
        """SAMPLE_SIZE images, with repeats if the sample has fewer."""
        return self.sample[torch.arange(SAMPLE_SIZE) % len(self.sample)]

    @contextmanager
    def open_model(self, seed: int) -> Iterator[Forward]:
        with use_attack_mode(self.model, self.sample.device, seed), use_ieee_float32():
            yield wrap_model(self.model)

    def evaluate(self, images: Tensor, seed: int = 0) -> tuple[Tensor, Tensor | None]:
        with self.open_model(seed) as forward:
            return compute_logits_and_gradient(forward, images)

    @cached_property
    def uses_generator(self) -> bool:
        """Whether a call advances a global random generator. It may not use what it samples."""
        with self.open_model(1) as forward, torch.no_grad():
            states = get_generator_states(self.sample.device)
            forward(self.probe_images[:2])
            return states != get_generator_states(self.sample.device)

    @cached_property
    def _repeated_logits(self) -> Tensor:
        """[calls, images, classes]. A model that samples but shows no noise gets longer probes."""
        pair = self.probe_images[:2]
        probes = (pair, CALL_COUNT), (self.sample, CALL_COUNT), (pair, RARE_CALL_COUNT)
        for images, call_count in probes:
            with self.open_model(1) as forward, torch.no_grad():
                samples = torch.stack([forward(images) for _ in range(call_count)])
            if measure_noise(samples) or not self.uses_generator:
                break
        return samples

    @cached_property
    def logit_noise(self) -> float:
        """The largest range of a logit over repeated calls, or 0. Other images may raise it."""
        return measure_noise(self._repeated_logits)

    @property
    def is_stochastic(self) -> bool:
        return self.logit_noise > 0

    @property
    def has_rare_noise(self) -> bool:
        """Whether it is stochastic, and yet two of the calls gave identical logits."""
        samples = self._repeated_logits
        return self.is_stochastic and len(samples.unique(dim=0)) < len(samples)

    @cached_property
    def has_stochastic_gradient(self) -> bool:
        """It can be stochastic while the logits are not, if only the backward pass adds noise."""
        first, second = self.gradient, self.evaluate(self.probe_images, seed=1)[1]
        if first is None or second is None:
            return False
        return bool((first - second).norm() > 0.05 * first.norm())

    def check_batch_independence(self) -> None:
        """An attack's batches keep changing, so an image's logits must not depend on the others."""
        with self.open_model(0) as forward, torch.no_grad():
            pair = torch.stack([forward(self.probe_images[:1]), self.logits[:1]])
        change = measure_noise(pair)
        if change > 0.01 * compute_logit_scale(self.logits) and change > 3 * self.logit_noise:
            raise ValueError(
                "The model's output for an image depends on the other images in its batch, as with "
                "BatchNorm that keeps no running statistics. Give it fixed statistics."
            )


def measure_noise(samples: Tensor) -> float:
    """The largest range of a logit over [calls, images, classes], or 0 if that is round-off."""
    samples = unmask_logits(samples).nan_to_num()
    spread = float((samples.amax(0) - samples.amin(0)).max())
    return spread if spread > 1e-5 * float(samples.abs().max()) else 0.0


def compute_logits_and_gradient(
    forward: Forward, images: Tensor, reference_logits: Tensor | None = None
) -> tuple[Tensor, Tensor | None]:
    """The gradient is of the margin between the top two classes, of `reference_logits` if given."""
    images = images.clone().requires_grad_()
    logits = forward(images)
    check_output(logits, len(images))
    if not logits.requires_grad:
        return logits, None
    first, second = (logits if reference_logits is None else reference_logits).topk(2).indices.T
    loss = compute_target_margin(logits, first, second).sum()
    return logits.detach().clone(), torch.autograd.grad(loss, images, allow_unused=True)[0]


def check_model(model: object) -> None:
    if not isinstance(model, nn.Module):
        raise ValueError(f"The model must be a torch.nn.Module, not {type(model).__name__}.")


def is_out_of_memory(error: Exception) -> bool:
    return isinstance(error, torch.OutOfMemoryError) or "allocate memory" in str(error)

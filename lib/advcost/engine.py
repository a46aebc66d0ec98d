"""A model prepared for attack: placed on a device, run in batches, and with its passes counted."""

import copy
import math
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property, partial
from itertools import chain
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from advcost import torch_state
from advcost.acceleration import OptimizedModel, optimize_model
from advcost.arrays import Integers, check_labels, to_array
from advcost.costs import CostMatrix, DecisionRule
from advcost.inputs import to_batch
from advcost.model_outputs import wrap_model
from advcost.model_profile import SAMPLE_SIZE, ModelProfile, check_model, is_out_of_memory
from advcost.pgd_loop import Forward, GradientFunction, Loss, compute_input_gradient
from advcost.threat import ThreatModel
from advcost.validation import check_count

MIN_PASSES_TO_OPTIMIZE = 16  # per probe image. A smaller job would not repay the copy.
CHUNK_BATCH_COUNT = 8  # batches on the device at once, so that unfinished images still fill one
SEARCH_CHUNK_SIZE = 2**23  # the numbers that a search may hold at once, if that is more
CALLS_PER_SAMPLE = 8  # a stochastic model is scored in parts, as one call may share its noise


class NoGradientError(ValueError):
    """Gradients cannot attack this model, which is no evidence that it is robust."""


class Engine:
    """Pass one in place of its model to pay for the set-up once. It does not follow new weights.

    `images` give the input shape and a sample for checks. `total` is the number of images to be
    attacked, if more, and `passes` the gradient passes expected on each. `reduced` allows bfloat16,
    for an eps of one grey level or more. `compiled` adds torch.compile, for long jobs on CUDA.
    """

    def __init__(
        self,
        model: nn.Module,
        images: Any,
        *,
        total: int | None = None,
        batch_size: int | None = None,
        passes: float = math.inf,
        reduced: bool = True,
        compiled: bool = False,
    ) -> None:
        check_model(model)
        images, _ = to_batch(images)
        self.passes = self.queries = 0  # images sent forward and backward, and forward only
        self.on_batch: Callable[[], object] = lambda: None  # for a progress bar
        self.gradient_checks: dict[tuple[ThreatModel, int], bool] = {}  # the search's cache
        self.refusals: list[str] = []  # why a faster way to run the model is not used
        tensors = [t for t in chain(model.parameters(), model.buffers()) if t.is_floating_point()]
        first, total = tensors[0] if tensors else images, total or len(images)
        self.dtype = torch.float64 if first.dtype == torch.float64 else torch.float32
        weight_count = sum(tensor.numel() for tensor in tensors)
        preferred = torch_state.get_default_device() if first.is_cpu else first.device
        for device in dict.fromkeys([preferred, first.device]):
            self.model, self.device = model, device
            default = choose_batch_size(images[0].numel(), total, device, weight_count)
            self.batch_size = check_count(
                default if batch_size is None else batch_size, "batch_size"
            )
            try:
                with self.activate(0):
                    if any(tensor.device != device or tensor.itemsize < 4 for tensor in tensors):
                        self.model = _convert_model(model, first, device, self.dtype)
                    self.profile = ModelProfile(self.model, self.to_device(images[:SAMPLE_SIZE]))
                break
            except Exception as error:  # a model that cannot move to the GPU may work where it is
                if device == first.device:
                    raise
                self.refusals.append(f"Not on {device}: {type(error).__name__}: {error}")
                warnings.warn(f"The model stays on the CPU. {self.refusals[-1]}", stacklevel=2)
        self.optimized = OptimizedModel(self.model, wrap_model(self.model), self.dtype)
        with self.activate(0):
            self.profile.check_batch_independence()
            is_long_job = total * passes >= MIN_PASSES_TO_OPTIMIZE * len(self.profile.probe_images)
            if self.profile.is_differentiable and is_long_job:
                self.optimized = optimize_model(self.profile, reduced, compiled)
                self.refusals += self.optimized.fallback_reasons

    @cached_property
    def full_precision(self) -> OptimizedModel:
        with self.activate(0):
            return optimize_model(self.profile, allow_bfloat16=False, compiled=False)

    @property
    def precision(self) -> str:
        return str(self.optimized.dtype).removeprefix("torch.")

    @property
    def search_batch_count(self) -> int:
        """A search ends in long runs on a few hard images, so its chunks are larger."""
        size = max(self.profile.sample[0].numel(), 4 * self.profile.class_count)
        return max(SEARCH_CHUNK_SIZE // (size * self.batch_size), CHUNK_BATCH_COUNT)

    @contextmanager
    def activate(self, seed: int) -> Iterator[None]:
        """The block within which the methods below may be called."""
        try:
            with torch_state.use_attack_mode(self.model, self.device, check_count(seed, "seed", 0)):
                yield
        except RuntimeError as error:
            if not is_out_of_memory(error):
                raise
            raise ValueError(
                f"Out of memory with batches of {self.batch_size}. "
                f"Try a batch size of {max(self.batch_size // 2, 1)}."
            ) from error

    def to_device(self, images: Tensor) -> Tensor:
        return images.detach().to(self.device, self.dtype, copy=True)

    def iterate_chunks(
        self, images: Tensor, labels: Any, batch_count: int = CHUNK_BATCH_COUNT
    ) -> Iterator[tuple[slice, Tensor, Tensor]]:
        """The slice, images and labels of `batch_count` batches at a time, on the device."""
        labels = torch.from_numpy(check_labels(labels, len(images), self.profile.class_count))
        for start in range(0, len(images), size := batch_count * self.batch_size):
            indices = slice(start, start + size)
            yield indices, self.to_device(images[indices]), labels[indices].to(self.device)

    def compute_logits(self, images: Tensor) -> Tensor:
        """One sample of the original model's logits, in full precision."""
        with torch_state.use_ieee_float32():
            return self._run_forward(wrap_model(self.model), images)

    def compute_fast_logits(self, images: Tensor) -> Tensor:
        return self._run_forward(self.optimized.forward, images)

    def compute_decisions(
        self,
        images: Tensor,
        labels: Tensor,
        rules: Sequence[DecisionRule],
        costs: CostMatrix,
        sample_count: int = 1,
    ) -> Integers:
        """[images, rules, samples]. Logits that are not finite count as the highest-cost action."""
        parts = [images]
        if self.profile.is_stochastic:
            parts = list(images.split(max(len(images) // CALLS_PER_SAMPLE, 2)))
        decisions = np.empty((len(images), len(rules), sample_count), np.int64)
        for sample in range(sample_count):
            calls = range(max(rule.sample_count for rule in rules))
            logits = np.stack(
                [to_array(torch.cat([*map(self.compute_logits, parts)])) for _ in calls]
            )
            is_invalid = ~np.isfinite(logits).all(axis=(0, 2))
            logits[:, is_invalid] = 0
            for index, rule in enumerate(rules):
                action_count = logits.shape[2] if rule.costs is None else len(costs.actions)
                worst_actions = costs.values[:action_count, to_array(labels)[is_invalid]].argmax(0)
                decisions[:, index, sample] = rule.decide(logits)
                decisions[is_invalid, index, sample] = worst_actions
        return decisions

    def make_gradient_function(
        self, loss: Loss, sample_count: int = 1, forward: Forward | None = None
    ) -> GradientFunction:
        """For `run_pgd`, averaged over `sample_count` calls of `forward` or the optimized model."""
        if not self.profile.is_differentiable:
            raise NoGradientError(
                "The model's output is not differentiable with respect to its input. Look for "
                "detach(), no_grad(), integer casts or NumPy in its forward pass. This does not "
                "make it robust: robust_accuracy and robust_cost attack it without gradients."
            )
        forward = forward or self.optimized.forward
        return partial(self._run_backward, forward, loss, check_count(sample_count, "eot"))

    def _iterate_batches(self, *tensors: Tensor) -> Iterator[tuple[int, tuple[Tensor, ...]]]:
        """On CUDA a short batch is padded to one of three sizes, as each size needs a capture."""
        for batch in zip(*(tensor.split(self.batch_size) for tensor in tensors), strict=True):
            size = len(batch[0])
            self.on_batch()
            if self.device.type == "cuda" and size < self.batch_size:
                padded_size = min(s for d in (16, 4, 1) if (s := self.batch_size // d) >= size)
                indices = torch.arange(padded_size, device=self.device) % size
                batch = tuple(tensor[indices] for tensor in batch)
            yield size, batch

    @torch.no_grad()
    def _run_forward(self, forward: Forward, images: Tensor) -> Tensor:
        self.queries += len(images)
        return torch.cat(
            [forward(x)[:size].clone() for size, (x,) in self._iterate_batches(images)]
        )

    def _run_backward(
        self, forward: Forward, loss: Loss, sample_count: int, *tensors: Tensor
    ) -> tuple[Tensor, Tensor]:
        self.passes += len(tensors[0]) * sample_count
        gradients, outputs = [], []
        for size, (x, labels, targets) in self._iterate_batches(*tensors):
            gradient, logits = compute_input_gradient(
                forward, loss, x, labels, targets, sample_count
            )
            gradients.append(gradient[:size])
            outputs.append(logits[:size])
        return torch.cat(gradients), torch.cat(outputs)


def _convert_model(
    model: nn.Module, weight: Tensor, device: torch.device, dtype: torch.dtype
) -> nn.Module:
    """A copy on `device` in `dtype`. A model that cannot be copied gets input in its own dtype."""
    try:
        return copy.deepcopy(model).to(device, dtype).eval()
    except Exception:  # copying a user's model can raise anything
        if weight.device != device:
            raise
    wrapper = nn.Sequential(model)
    wrapper.register_forward_pre_hook(lambda _, inputs: inputs[0].to(weight.dtype))
    return wrapper


def choose_batch_size(
    image_size: int, image_count: int, device: torch.device, weight_count: int = 0
) -> int:
    """Equal batches that fill a GPU or fit a CPU's cache, for images of `image_size` numbers.

    With a small batch for its `weight_count`, a CPU would spend its time reading the weights.
    """
    maximum = max(2**24 // image_size, 8)
    if device.type == "cpu":
        cache_fit, large_images = 3 * 2**16 // image_size, min(2**21 // image_size, 16)
        maximum = max(cache_fit, large_images, weight_count // (16 * image_size), 2)
    return math.ceil(image_count / math.ceil(image_count / min(maximum, 1024)))


def to_engine(
    model: nn.Module | Engine,
    images: Tensor,
    batch_size: int | None,
    passes: float,
    threat: ThreatModel,
) -> Engine:
    """An Engine that is passed as `model` gets the precision that its model would get."""
    if batch_size is not None:
        batch_size = min(check_count(batch_size, "batch_size"), len(images))
    reduced = threat.allows_bfloat16(images)
    if not isinstance(model, Engine):
        return Engine(model, images, batch_size=batch_size, passes=passes, reduced=reduced)
    needs_full_precision = not reduced and model.precision == "bfloat16"
    if batch_size is None and not needs_full_precision:
        return model
    optimized = model.full_precision if needs_full_precision else model.optimized
    engine = copy.copy(model)
    engine.optimized, engine.batch_size = optimized, batch_size or model.batch_size
    return engine

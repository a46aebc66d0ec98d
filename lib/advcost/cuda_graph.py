"""CUDA graphs, for attack passes and for training steps."""

import gc
import warnings
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import torch
from torch import Tensor

from advcost.pgd_loop import Forward
from advcost.torch_state import get_generator_states


class CudaGraph:
    """`function`, captured after `warmup_count` calls with one batch size, and replayed from then.

    A result is valid only until the next call. If `differentiable`, the backward pass to the inputs
    is captured too. Otherwise `function` may run a backward pass of its own.
    """

    def __init__(
        self, function: Callable[..., Tensor], differentiable: bool, warmup_count: int = 2
    ) -> None:
        self.function = partial(function)  # given a module, torch would patch it in place
        self.differentiable, self.warmup_count = differentiable, warmup_count
        self.call_counts: Counter[int] = Counter()
        self.graphs: dict[int, Any] = {}

    def __call__(self, *inputs: Tensor) -> Tensor:
        batch_size = len(inputs[0])
        self.call_counts[batch_size] += 1
        if batch_size not in self.graphs and self.call_counts[batch_size] > self.warmup_count:
            with (
                _pause_garbage_collection(),
                torch.cuda.device(inputs[0].device),
                torch.enable_grad(),
            ):
                self.graphs[batch_size] = self._capture([each.detach().clone() for each in inputs])
        return self.graphs.get(batch_size, self.function)(*inputs)

    def _capture(self, static_inputs: list[Tensor]) -> Any:
        if self.differentiable:
            arguments = tuple(each.requires_grad_() for each in static_inputs)
            with warnings.catch_warnings():
                warnings.filterwarnings("ignore", "The AccumulateGrad node's stream")
                return torch.cuda.make_graphed_callables(self.function, arguments, 1)
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph, capture_error_mode="thread_local"):
            static_output = self.function(*static_inputs)

        def replay(*inputs: Tensor) -> Tensor:
            for static_input, value in zip(static_inputs, inputs, strict=True):
                static_input.copy_(value)
            graph.replay()
            return static_output

        return replay


@contextmanager
def _pause_garbage_collection() -> Iterator[None]:
    """Collecting an unreferenced graph during a capture would invalidate the capture."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def can_capture(forward: Forward, images: Tensor) -> bool:
    """Whether a pass neither synchronizes with the host nor samples random numbers there.

    A replay resamples noise from torch's CUDA generator, but would freeze that of any other. The
    host's global generators are checked directly, and a model's private one by 8 repeated calls.
    """
    state, mode = torch.cuda.get_rng_state(images.device), torch.cuda.get_sync_debug_mode()
    images, outputs, host_states = images.detach().requires_grad_(), [], get_generator_states()
    try:
        with warnings.catch_warnings(action="ignore"):
            torch.cuda.set_sync_debug_mode("error")
        for _ in range(8):
            torch.cuda.set_rng_state(state, images.device)
            outputs.append(forward(images))
        torch.autograd.grad(outputs[0].sum(), images)
    except RuntimeError:
        return False
    finally:
        torch.cuda.set_sync_debug_mode(mode)
    return host_states == get_generator_states() and all(map(outputs[0].equal, outputs))

"""What limits the search on a GPU: its sequential steps, and its waits for the device.

On a CPU the search runs with the fixed widths of a CUDA graph, and each call that would
synchronize on CUDA is counted. On a GPU, torch reports those calls itself.
"""

import warnings
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any
from unittest.mock import patch

import torch
from runner import Row, run
from torch.overrides import TorchFunctionMode

import advcost
from advcost.search import slots
from advcost.search.slots import SlotSearch

SYNCHRONIZING_NAMES = {
    *("__bool__", "__int__", "__float__", "__index__", "item", "tolist", "numpy", "equal"),
    *("nonzero", "unique", "masked_select", "new_tensor", "tensor"),
}


class SyncCounter(TorchFunctionMode):
    count = 0

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name = getattr(func, "__name__", "")
        is_masked = name.endswith("etitem__") and getattr(args[1], "dtype", None) == torch.bool
        self.count += name in SYNCHRONIZING_NAMES or is_masked
        return func(*args, **kwargs or {})


def count_on_cpu(attack: Callable[[], object]) -> int:
    run_search = SlotSearch.run
    with (
        patch.object(slots, "CudaGraph", lambda function, **_: function),
        patch.object(SlotSearch, "run", lambda self, f, _, g: run_search(self, f, True, g)),
        SyncCounter() as counter,
    ):
        attack()
    return counter.count


def count_on_gpu(attack: Callable[[], object]) -> int:
    with warnings.catch_warnings(record=True, action="always") as caught:
        torch.cuda.set_sync_debug_mode("warn")
        attack()
        torch.cuda.set_sync_debug_mode("default")
    return sum("synchronizing" in str(each.message) for each in caught)


def count_calls() -> Iterator[Row]:
    study = advcost.Study()
    case = study.network("base_8"), *study.images("base_8", 200)
    attack = partial(advcost.robust_accuracy, *case, eps=8 / 255, batch_size=1024)
    row: Row = {"model": "base_8", "n": 200}
    if torch.cuda.is_available():
        yield row | {"synchronizing calls": count_on_gpu(attack)}
        return
    run_step = SlotSearch.run_step
    with patch.object(SlotSearch, "run_step", autospec=True, side_effect=run_step) as step:
        row["synchronizing calls"] = count_on_cpu(attack)
    yield row | {"sequential steps": step.call_count}


if __name__ == "__main__":
    run("calls", count_calls)

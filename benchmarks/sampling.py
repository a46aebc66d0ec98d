"""`certify_cost` beside the usual float32 loop, which samples one image at a time."""

import statistics
import timeit
from collections.abc import Iterator
from functools import partial

import torch
from runner import Row, run
from torch import Tensor, nn

import advcost
from advcost.torch_state import get_default_device

MODEL, SIGMA, SAMPLE_COUNT, BATCH_SIZE = "smoothed_seed0", 0.25, 1000, 250


@torch.no_grad()
def count_votes_in_loop(model: nn.Module, images: Tensor) -> Tensor:
    votes = images.new_zeros(len(images), 10)
    for row, image in zip(votes, images, strict=True):
        copies = image.expand(BATCH_SIZE, -1, -1, -1)
        for _ in range(SAMPLE_COUNT // BATCH_SIZE):
            logits = model(copies + SIGMA * torch.randn_like(copies))
            row += logits.argmax(1).bincount(minlength=len(row))
    return votes.cpu()


def resnet20() -> Iterator[Row]:
    """Each time is the median of three, and includes the preparation of the model."""
    study, device = advcost.Study(), get_default_device()
    model, costs = study.network(MODEL).to(device), study.get_costs(MODEL)
    for image_count in 4, 32:
        images, labels = (each.to(device) for each in study.images(MODEL, image_count))
        settings = {"sigma": SIGMA, "radius": SIGMA, "sample_count": SAMPLE_COUNT}
        functions = {
            "loop (s)": partial(count_votes_in_loop, model, images),
            "certify_cost (s)": partial(
                advcost.certify_cost, model, images, labels, costs, **settings
            ),
        }
        row: Row = {"images": image_count}
        for name, function in functions.items():
            row[name] = round(statistics.median(timeit.repeat(function, number=1, repeat=3)), 1)
        yield row


if __name__ == "__main__":
    run("sampling", resnet20)

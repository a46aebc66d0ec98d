"""A DataLoader's images are each scored once, or the error names the loader's setting."""

import pytest
import torch
from torch.utils import data

from advcost.inputs import to_batch

DATASET = data.TensorDataset(torch.linspace(0, 1, 40).view(10, 4), torch.arange(10))


class Stream(data.IterableDataset):
    def __iter__(self):
        return iter(DATASET)


@pytest.mark.parametrize(
    ("loader", "expected"),
    [
        (data.DataLoader(DATASET, 4, shuffle=True), range(10)),
        (data.DataLoader(DATASET, 5, drop_last=True), range(10)),
        (data.DataLoader(DATASET, 2, sampler=data.SubsetRandomSampler([1, 5, 7])), [1, 5, 7]),
        (data.DataLoader(DATASET, batch_sampler=[[0, 3], [9]]), [0, 3, 9]),
        (data.DataLoader(Stream(), 4), range(10)),
    ],
)
def test_each_image_is_read_once(loader, expected):
    images, labels = to_batch(loader)
    assert sorted(labels.tolist()) == list(expected)
    assert torch.equal(images, DATASET.tensors[0][labels])


@pytest.mark.parametrize(
    ("loader", "message"),
    [
        (data.DataLoader(DATASET, 4, drop_last=True), "drop_last=True"),
        (data.DataLoader(DATASET, 64, drop_last=True), "drop_last=True"),
        (
            data.DataLoader(DATASET, batch_sampler=data.BatchSampler(range(10), 4, True)),
            "drop_last",
        ),
        (data.DataLoader(Stream(), 4, drop_last=True), "drop_last=True"),
        (
            data.DataLoader(DATASET, 4, sampler=data.WeightedRandomSampler([9] + [1] * 9, 10)),
            "WeightedRandomSampler, repeats",
        ),
        (data.DataLoader(Stream(), 4, num_workers=2), "num_workers=2"),
    ],
)
def test_a_loader_that_drops_or_repeats_images_is_refused(loader, message):
    with pytest.raises(ValueError, match=message):
        to_batch(loader)

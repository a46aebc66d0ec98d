"""`robust_accuracy` on a ResNet-20 whose gradients are masked, beside a transfer attack.

Transfer uses the images that the search finds on the unmasked network.
"""

import io
import time
from collections.abc import Callable, Iterator

import numpy as np
import torch
from PIL import Image
from runner import Row, run
from torch import Tensor, nn

import advcost
from advcost.intervals import estimate_mean

EPS, IMAGE_COUNT = 8 / 255, 128
VOTE_COUNT, VOTE_NOISE = 5, 0.03


class Preprocessed(nn.Module):
    def __init__(self, network: nn.Module, preprocess: Callable[[Tensor], Tensor]) -> None:
        super().__init__()
        self.network, self.preprocess = network, preprocess

    def forward(self, images: Tensor) -> Tensor:
        return self.network(self.preprocess(images))


class MajorityVote(nn.Module):
    def __init__(self, network: nn.Module) -> None:
        super().__init__()
        self.network = network

    def forward(self, images: Tensor) -> Tensor:
        noisy = (images.detach() + VOTE_NOISE * torch.randn_like(images) for _ in range(VOTE_COUNT))
        with torch.no_grad():
            predictions = torch.stack([self.network(each).argmax(1) for each in noisy])
        return nn.functional.one_hot(predictions, 10).sum(0).float()


def compress_as_jpeg(images: Tensor) -> Tensor:
    decoded = []
    for pixels in (255 * images.detach()).round().byte().permute(0, 2, 3, 1).cpu().numpy():
        Image.fromarray(pixels).save(stream := io.BytesIO(), "JPEG", quality=75)
        decoded.append(np.array(Image.open(stream)))
    return torch.from_numpy(np.stack(decoded)).permute(0, 3, 1, 2).to(images) / 255


def evaluate_masks() -> Iterator[Row]:
    study = advcost.Study()
    network, (images, labels) = study.network("base_8"), study.images("base_8", IMAGE_COUNT)
    unmasked = advcost.robust_accuracy(network, images, labels, eps=EPS, keep_images=True)
    models = {
        "none": network,
        "8-bit rounding": Preprocessed(network, lambda x: (255 * x).round() / 255),
        "3-bit rounding": Preprocessed(network, lambda x: (7 * x).round() / 7),
        "JPEG, quality 75": Preprocessed(network, compress_as_jpeg),
        "majority vote": MajorityVote(network),
    }
    for name, model in models.items():
        surrogate = network if isinstance(model, MajorityVote) else None
        start = time.perf_counter()
        result = advcost.robust_accuracy(model, images, labels, eps=EPS, surrogate=surrogate)
        seconds = time.perf_counter() - start
        with torch.no_grad():
            transfer = estimate_mean(model(unmasked.adversarial).argmax(1) == labels)
        yield {
            "mask": name,
            "n": result.n,
            "ours (%)": f"{result * 100:.1f}",
            "transfer (%)": f"{transfer * 100:.1f}",
            "passes": round(result.passes),
            "by queries": result.black_box,
            "seconds": round(seconds, 1),
        }


if __name__ == "__main__":
    run("masked", evaluate_masks)

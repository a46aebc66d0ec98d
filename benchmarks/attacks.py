"""advcost beside its peers: seconds and accuracy reached, on real weights and images.

Our times include the set-up of the optimized copy, and we choose our own batch size.
"""

import math
import time
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import peers
import torch
from runner import Row, run
from torch import Tensor

import advcost
from advcost.intervals import estimate_mean
from advcost.torch_state import get_default_device, has_bfloat16
from advcost_loaders.images.datasets import load_dataset
from advcost_loaders.models.build import build_network
from advcost_loaders.schema import DatasetConfig

DEVICE = get_default_device()
GPU_SCALE = 16  # of the images and the peers' batches
PRETRAINED = {
    "ResNet-34": ("resnet34.a1_in1k", 128),
    "ResNet-50": ("resnet50.a1_in1k", 224),
    "DeiT-S": ("deit_small_patch16_224.fb_in1k", 224),
}
CHECKPOINTS = {"ResNet-20": "base_8", "ResNet-20 PNI-W": "w_layer_8"}
TURNS, SLOW = 3, 30  # seconds


@dataclass
class Job:
    title: str
    name: str
    count: int
    batch: int
    gpu_count: int | None = None

    def __post_init__(self) -> None:
        if DEVICE.type == "cuda":
            self.count, self.batch = (
                self.gpu_count or GPU_SCALE * self.count,
                GPU_SCALE * self.batch,
            )
        if self.name in PRETRAINED:
            name, side = PRETRAINED[self.name]
            data = DatasetConfig(
                "folder",
                "data/raw/imagenet",
                classes="imagenet",
                size=side,
                crop=0.875,
                stream=True,
            )
            model, dataset = build_network(name, pretrained=True).model, load_dataset(data, Path())
        else:
            study, name = advcost.Study(), CHECKPOINTS[self.name]
            model, dataset = study.network(name), study.load_dataset(name, "test")
        self.model, self.eps = model.to(DEVICE).eval(), (2 if self.name in PRETRAINED else 8) / 255
        self.images, self.labels = dataset.get_split("test", self.count).to_tensors(DEVICE)

    def batched(self, tools: dict[str, peers.Attack]) -> dict[str, peers.Attack]:
        def each(attack: peers.Attack, images: Tensor, labels: Tensor) -> Tensor:
            return torch.cat(list(map(attack, images.split(self.batch), labels.split(self.batch))))

        return {tool: partial(each, attack) for tool, attack in tools.items()}

    def robust(self, images: Tensor, labels: Tensor) -> Tensor:
        result = advcost.robust_accuracy(self.model, images, labels, eps=self.eps, keep_images=True)
        assert result.adversarial is not None
        return result.adversarial.to(DEVICE)

    def against(self, tool: str, attack: peers.Attack) -> Iterator[Row]:
        return self.race(self.batched({tool: attack}) | {"advcost": self.robust})

    def race(self, attacks: dict[str, peers.Attack]) -> Iterator[Row]:
        """The tools take turns, and each keeps its best time. A slow one runs just once."""
        seconds, accuracy = dict.fromkeys(attacks, math.inf), {}
        for turn in range(TURNS):
            for tool, attack in attacks.items():
                if turn and seconds[tool] > SLOW:
                    continue
                torch.get_device_module(DEVICE).synchronize()
                began = time.perf_counter()
                attacked = attack(self.images, self.labels).detach()
                torch.get_device_module(DEVICE).synchronize()
                seconds[tool] = min(seconds[tool], round(time.perf_counter() - began, 3))
                if not turn:
                    accuracy[tool] = self.estimate_accuracy(attacked)
        row = {"job": self.title, "model": self.name, "images": self.count, "batch": self.batch}
        for tool in attacks:
            yield row | {"tool": tool, "seconds": seconds[tool], "accuracy (%)": accuracy[tool]}

    @torch.no_grad()
    def estimate_accuracy(self, attacked: Tensor) -> str:
        assert (attacked - self.images).abs().max() <= self.eps + 1e-6
        sample_count = range(32 if "PNI" in self.name else 1)
        correct = torch.stack([self.model(attacked).argmax(1) == self.labels for _ in sample_count])
        return f"{estimate_mean(correct.float().mean(0).cpu().numpy()) * 100:.1f}"


def same_passes() -> Iterator[Row]:
    dtype = torch.bfloat16 if has_bfloat16(DEVICE) else torch.float32
    for case in (
        ("ResNet-20", 256, 64),
        ("ResNet-34", 16, 16),
        ("ResNet-50", 8, 8),
        ("DeiT-S", 8, 8),
    ):
        job = Job("PGD-10", *case)
        tools = {tool: peers.pgd(tool, job.model, job.eps) for tool in peers.NAMES}
        tools["adv-lib, tuned"] = peers.pgd("adv-lib", peers.Tuned(job.model, dtype), job.eps)
        ours = partial(advcost.pgd, job.model, eps=job.eps, step_size=job.eps / 4)
        yield from job.race(job.batched(tools) | {"advcost": ours})


def restarts() -> Iterator[Row]:
    job = Job("PGD-10, 5 restarts", "ResNet-20", 256, 64)
    tools = {tool: peers.pgd(tool, job.model, job.eps, 5) for tool in peers.NAMES[:2]}
    yield from job.race(job.batched(tools) | {"advcost": job.robust})


def quick_apgd(count: int = 512, gpu_count: int = 1000) -> Iterator[Row]:
    job = Job("quick evaluation", "ResNet-20", count, 128, gpu_count)
    return job.against("APGD-T, 3 targets, 20 steps", peers.quick_apgd(job.model, job.eps))


def quick_apgd_large() -> Iterator[Row]:
    return quick_apgd(2048, 8192)


def full_apgd() -> Iterator[Row]:
    job = Job("full evaluation", "ResNet-20", 128, 128)
    return job.against("AutoAttack APGD-CE, APGD-T", peers.autoattack(job.model, job.eps))


def eot() -> Iterator[Row]:
    job = Job("random model", "ResNet-20 PNI-W", 192, 64)
    return job.against("torchattacks EOTPGD", peers.eot_pgd(job.model, job.eps))


if __name__ == "__main__":
    run("attacks", same_passes, restarts, quick_apgd, quick_apgd_large, full_apgd, eot)

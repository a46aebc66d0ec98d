"""Models with something done to their input or their output."""

import torch
from torch import nn


class Around(nn.Module):
    def __init__(self, model, before=lambda x: x, after=lambda z: z):
        super().__init__()
        self.model, self.before, self.after = model, before, after

    def forward(self, images):
        return self.after(self.model(self.before(images)))


def noisy_gradient(images):
    return images + (images - images.detach()) * 30 * torch.randn_like(images)


def round_to_levels(images, levels=16):
    return (images * levels).round() / levels


def add_noise(images):
    return images + 0.35 * torch.randn_like(images)


def round_and_centre(images):
    """Rounding hides the gradient, and centring leaves a useless one that is not zero."""
    return (images * 255).round() / 255 + 0.5 - images.mean((1, 2, 3), keepdim=True)


def make_separated_classes(classes, count):
    """A linear model, and 8-bit images scattered about its class means, with their labels."""
    generator, labels = torch.Generator().manual_seed(0), torch.arange(count) % classes
    means = 0.08 * torch.randn(classes, 192, generator=generator).sign()
    images = 0.5 + means[labels] + 0.12 * torch.randn(count, 192, generator=generator)
    model = nn.Sequential(nn.Flatten(), nn.Linear(192, classes))
    model[1].weight.data, model[1].bias.data = 5 * means, -2.5 * means.sum(1)
    return model, (images.clamp(0, 1) * 255).round().view(-1, 3, 8, 8) / 255, labels

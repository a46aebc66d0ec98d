"""A network small enough for its robust accuracy to be solved exactly."""

from torch import nn


def build_perceptron(classes: int, side: int = 8, width: int = 16) -> nn.Sequential:
    """One hidden layer of `width` ReLUs, on RGB images of `side` pixels."""
    hidden = nn.Linear(3 * side**2, width)
    return nn.Sequential(nn.Flatten(), hidden, nn.ReLU(), nn.Linear(width, classes))

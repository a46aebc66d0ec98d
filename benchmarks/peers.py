"""The peer libraries' attacks, each as a function from a batch to adversarial images."""

import copy
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from unittest.mock import MagicMock

import torch
from torch import Tensor, nn

sys.path.append(str(Path(__file__).parent / ".peers"))
sys.modules["visdom"] = MagicMock()  # adv-lib imports it only to plot

import foolbox
import torchattacks
from adv_lib.attacks import pgd_linf
from pyautoattack import AutoAttack
from pyautoattack.autopgd_base import APGDAttack_targeted

Attack = Callable[[Tensor, Tensor], Tensor]
STEPS = 10
NAMES = ["torchattacks", "adv-lib", "foolbox"]  # the first two have restarts


class Tuned(nn.Module):
    """What a careful user could hand a peer: frozen, channels-last, in reduced precision."""

    def __init__(self, model: nn.Module, dtype: torch.dtype) -> None:
        super().__init__()
        self.model = copy.deepcopy(model).requires_grad_(False)
        self.model.to(dtype=dtype, memory_format=torch.channels_last)  # type: ignore[call-overload]
        self.dtype = dtype
        self.eval()

    def forward(self, images: Tensor) -> Tensor:
        return self.model(images.to(self.dtype, memory_format=torch.channels_last)).float()


def pgd(name: str, model: nn.Module, eps: float, restarts: int = 1) -> Attack:
    """PGD-10 with steps of eps / 4. Between restarts, both peers that can drop broken images."""
    if name == "torchattacks":
        once = torchattacks.PGD(model, eps, eps / 4, STEPS)
        return once if restarts == 1 else torchattacks.MultiAttack([once] * restarts)
    if name == "adv-lib":
        return lambda x, y: pgd_linf(
            model, x, y, eps, steps=STEPS, restarts=restarts, relative_step_size=0.25
        )
    wrapped = foolbox.PyTorchModel(model, (0, 1), next(model.parameters()).device)
    attack = foolbox.attacks.LinfPGD(rel_stepsize=0.25, steps=STEPS)
    return lambda x, y: attack.run(wrapped, x, y, epsilon=eps)


def eot_pgd(model: nn.Module, eps: float) -> Attack:
    return torchattacks.EOTPGD(model, eps, eps / 4, STEPS, eot_iter=25)


def autoattack(model: nn.Module, eps: float, norm: str = "Linf") -> Attack:
    """The two APGD attacks of the standard version."""
    suite = AutoAttack(model, norm=norm, eps=eps, seed=0, device=next(model.parameters()).device)
    suite.attacks_to_run = ["apgd-ce", "apgd-t"]
    return lambda x, y: suite.run_standard_evaluation(x, y, batch_size=len(x))[0]


def quick_apgd(model: nn.Module, eps: float) -> Attack:
    """Targeted APGD with 3 targets and 20 steps."""
    return APGDAttack_targeted(model, n_iter=20, eps=eps, n_target_classes=3).perturb


def apgd_at_every_class(
    model: nn.Module, images: Tensor, labels: Tensor, eps: float, steps: int
) -> Iterator[Tensor]:
    """For each wrong class, the point of highest loss and the last that was misclassified."""
    attack = APGDAttack_targeted(model, n_iter=steps, eps=eps)
    attack.init_hyperparam(images)
    classes = model(images[:2]).shape[1]
    for shift in range(1, classes):
        attack.y_target = (labels + shift) % classes
        highest, _, _, misclassified = attack.attack_single_run(images, labels)
        yield from (highest, misclassified)

"""One step of fast adversarial training (Wong, Rice and Kolter 2020)."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from advcost.costs import CostMatrix
from advcost.cuda_graph import CudaGraph
from advcost.model_outputs import find_logits
from advcost.objectives import LabelAware
from advcost.pgd_loop import Forward, compute_input_gradient, compute_step_sizes, run_pgd
from advcost.smoothing import GaussianNoise
from advcost.torch_state import has_bfloat16
from advcost_study import distributed
from advcost_study.config import TrainingConfig
from advcost_study.training.batches import shift_randomly


class TrainingStep:
    """Attack a batch in training mode, then learn from the attacked batch alone.

    With `costs` the loss, which the attack also maximises, is cross-entropy + cost_weight * s *
    softplus(label-aware margin), where s is the label's highest cost over its mean across classes.
    Each class's minimum cost is subtracted first, as no decision can avoid it.
    """

    def __init__(
        self,
        model: nn.Module,
        config: TrainingConfig,
        costs: CostMatrix | None = None,
        compiled: bool = False,
    ) -> None:
        self.model, self.config = model, config
        self.trainable = [parameter for parameter in model.parameters() if parameter.requires_grad]
        if not self.trainable:
            raise ValueError("No parameter of the model has requires_grad=True, so none can train.")
        self.device = self.trainable[0].device
        self.threat, self.has_bfloat16 = config.threat, has_bfloat16(self.device)
        self.attack_forward: Forward = torch.compile(model) if compiled else model
        self.training_forward = self.attack_forward
        self.run_step: Callable[[Tensor, Tensor], Tensor] = self._run_step
        if distributed.get_world_size() > 1:
            self.training_forward = DistributedDataParallel(self.attack_forward)
        elif self.device.type == "cuda":
            self.run_step = CudaGraph(self._run_step, differentiable=False, warmup_count=3)
        self.objective = costs and LabelAware(
            CostMatrix(costs.values - costs.values.min(axis=0), costs.classes, costs.extra_actions)
        )
        if self.objective:
            self.objective.bind(self.trainable[0].new_zeros(1, len(self.objective.costs.classes)))
            self.highest_costs = self.objective.values.amax(0)
        groups = self._group_parameters()
        self.optimiser = torch.optim.AdamW(
            groups, fused=True, capturable=self.device.type == "cuda"
        )
        self._create_rate_tensors()

    def _group_parameters(self) -> list[dict[str, Any]]:
        """Alpha is never decayed, at any granularity, so that granularities can be compared."""
        rate = self.config.learning_rate
        groups: dict[str, dict[str, Any]] = {
            "weights": {"peak": rate, "weight_decay": self.config.weight_decay},
            "vectors": {"peak": rate, "weight_decay": 0.0},
            "alpha": {"peak": self.config.alpha_learning_rate, "weight_decay": 0.0},
        }
        for name, parameter in self.model.named_parameters():
            is_vector = parameter.ndim < 2 or name.endswith(("cls_token", "pos_embed"))
            key = "alpha" if name.endswith(".alpha") else "vectors" if is_vector else "weights"
            groups[key].setdefault("params", []).append(parameter)
        return [group for group in groups.values() if "params" in group]

    def _create_rate_tensors(self) -> None:
        """A captured step reads its learning rates from the device."""
        for group in self.optimiser.param_groups:
            group["lr"] = torch.tensor(float(group["peak"]), device=self.device)

    def restore_optimiser(self, state: dict[str, Any]) -> None:
        self.optimiser.load_state_dict(state)
        self._create_rate_tensors()

    def uses_bfloat16(self, images: Tensor) -> bool:
        return self.has_bfloat16 and self.threat.allows_bfloat16(images)

    def compute_logits(self, forward: Forward, images: Tensor) -> Tensor:
        """With `sigma`, each call adds new Gaussian noise."""
        if self.config.sigma:
            images = GaussianNoise(self.config.sigma)(images)
        is_enabled = self.uses_bfloat16(images)
        with torch.autocast(self.device.type, torch.bfloat16, is_enabled, cache_enabled=False):
            return find_logits(forward(images), self.model).to(images.dtype)

    def compute_loss(self, logits: Tensor, labels: Tensor, _targets: Tensor) -> Tensor:
        smoothing = self.config.label_smoothing
        loss = F.cross_entropy(logits, labels, reduction="none", label_smoothing=smoothing)
        if not self.objective:
            return loss
        if labels.ndim == 1:
            return loss + self._compute_cost_loss(logits, labels)
        weights, classes = labels.topk(2)  # Mixup gives each image two weighted labels
        for weight, label in zip(weights.T, classes.T, strict=True):
            loss = loss + weight * self._compute_cost_loss(logits, label)
        return loss

    def _compute_cost_loss(self, logits: Tensor, labels: Tensor) -> Tensor:
        assert self.objective
        highest_cost = self.highest_costs[labels]
        risk = F.softplus(self.objective.compute_loss(logits, labels, highest_cost))
        return self.config.cost_weight * highest_cost / self.highest_costs.mean() * risk

    def attack_batch(
        self, forward: Forward, images: Tensor, labels: Tensor, step_sizes: list[float]
    ) -> Tensor:
        if not (eps := self.config.eps):
            return images
        start = images + torch.empty_like(images).uniform_(-eps, eps)
        forward = partial(self.compute_logits, forward)
        gradient = partial(
            compute_input_gradient, forward, self.compute_loss, sample_count=self.config.eot
        )
        self.model.requires_grad_(False)
        result = run_pgd(
            gradient, images, start, labels, labels, threat=self.threat, step_sizes=step_sizes
        )
        for parameter in self.trainable:
            parameter.requires_grad_(True)
        return result.images

    def _run_step(self, images: Tensor, labels: Tensor) -> Tensor:
        config = self.config
        if (augmentation := config.augmentation).startswith("crop"):
            images = shift_randomly(images, augmentation != "crop", augmentation == "crop_turn")
        step_sizes = compute_step_sizes(config.eps, config.steps, config.step * config.eps)
        images = self.attack_batch(self.attack_forward, images, labels, step_sizes)
        loss = self.compute_loss(
            self.compute_logits(self.training_forward, images), labels, labels
        ).mean()
        self.optimiser.zero_grad()
        loss.backward()
        self.optimiser.step()
        return loss.detach()

    def __call__(self, images: Tensor, labels: Tensor, rate_factor: float) -> Tensor:
        """The batch's loss. `rate_factor` multiplies the peak learning rates."""
        for group in self.optimiser.param_groups:
            group["lr"].fill_(rate_factor * group["peak"])
        return self.run_step(images, labels)

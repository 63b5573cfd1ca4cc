"""What AdaLoRA does in training beside the usual steps: a penalty, and the pruning of ranks."""

from typing import Any

import torch
from torch import Tensor

from colonnade.errors import ConfigError
from colonnade.learners.llm.adapters import NAME, UNKNOWN_STEPS

AVERAGES = ("ipt", "exp_avg_ipt", "exp_avg_unc")  # What peft's allocator knows of each weight's importance.


def orthogonality_penalty(tuner: Any) -> Tensor:
    """Return how far the singular vectors are from orthonormal. peft adds this only to a loss of its own."""
    products = [
        weight @ weight.T if "lora_A" in name else weight.T @ weight
        for name, weight in tuner.named_parameters()
        if "lora_A" in name or "lora_B" in name
    ]
    distances = [torch.dist(each, torch.eye(len(each), device=each.device)) for each in products]
    return tuner.peft_config[NAME].orth_reg_weight * torch.stack(distances).mean()


class RankPruner(torch.optim.Optimizer):
    """Has peft prune the least important singular values after each step, down to `target_r` on average.

    It is an optimizer with no weights of its own, so that it runs while the gradients are there, and its
    state is in every checkpoint.
    """

    def __init__(self, tuner: Any, total_steps: int) -> None:
        super().__init__([{"params": []}], {})
        self.model, self.config, self.steps = tuner.base_model, tuner.peft_config[NAME], 0
        if self.config.total_step == UNKNOWN_STEPS:
            self.config.total_step = total_steps
        if self.config.tinit + self.config.tfinal >= self.config.total_step:
            raise ConfigError(
                f"adapter.tinit and adapter.tfinal leave none of the run's {total_steps:,} steps in which to "
                "prune. Lower them."
            )
        self.model.rankallocator._set_budget_scheduler(self.model.model)  # Loaded ranks may be lower.

    def step(self, closure: Any = None) -> None:  # type: ignore[override]
        self.steps += 1
        allocator = self.model.rankallocator
        if self.steps == 1 == self.config.total_step - self.config.tfinal:
            allocator.update_ipt(self.model.model)  # peft's last pruning counts on a step before it.
        if allocator.init_bgt > allocator.target_bgt:
            self.model.update_and_allocate(self.steps)

    def state_dict(self) -> dict[str, Any]:
        averages = {key: getattr(self.model.rankallocator, key) for key in AVERAGES}
        return {"steps": self.steps, "kept": self.config.rank_pattern, **averages}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.steps, self.config.rank_pattern = state_dict["steps"], state_dict["kept"]
        device = self.model.model.device
        for key in AVERAGES:
            own = {name: tensor.to(device) for name, tensor in state_dict[key].items()}
            setattr(self.model.rankallocator, key, own)

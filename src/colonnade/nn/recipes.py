"""How the parts that read or write steps change the "auto" settings of training."""

from typing import Any

ROW_BUDGET, MAX_EPOCHS, MIN_STEPS = 105_000, 20, 400


def stepwise_plan(plan: dict[str, Any], section: dict[str, Any], rows: int) -> dict[str, Any]:
    """One member, since a row costs as much as its steps, and more updates than a table's columns need."""
    batch_size = min(plan["batch_size"], 32 if rows < 4_000 else 64 if rows < 100_000 else 128)
    shown = max(min(ROW_BUDGET, MAX_EPOCHS * rows), plan["steps"] * plan["batch_size"] / 2)
    steps = max(shown / batch_size, plan["steps"], MIN_STEPS)
    combiner = plan.get("combiner", {}) | {"num_members": 1}
    return plan | {"combiner": combiner, "batch_size": batch_size, "steps": steps}

"""What changes as training goes on: the learning rate, and the weights of several outputs' losses.

Whatever depends on earlier epochs is worked out from the Trainer's history, which checkpoints hold and all
workers share. So these need no state of their own.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from typing import Any

from colonnade.config.config import Config
from colonnade.config.trainer import Scheduler
from colonnade.predict.scores import log_key
from colonnade.registry import lookup

History = Sequence[Mapping[str, Any]]
Factor = Callable[[int], float]  # From the number of steps taken to the multiple of the learning rate.

LEAST_GAIN = 1e-4  # A smaller share of the best value is no improvement.
LEAST_LOSS = 1e-6


def _eased(start: float, end: float, done: float) -> float:
    return end + (start - end) * (1 + math.cos(math.pi * min(done, 1))) / 2


def rate_factor(schedule: Scheduler, total_steps: int, rate: float = 1.0) -> Factor:
    """Return the warm-up and the decay of a run of so many steps, whose learning rate is `rate`."""
    warmup = max(round(schedule.warmup_fraction * total_steps), schedule.warmup_steps)
    span = schedule.decay_steps or (
        10_000 if schedule.decay == "exponential" else max(total_steps - warmup, 1)
    )

    def factor(step: int) -> float:
        return (step + 1) / (warmup + 1) if step < warmup else _decayed(schedule, step - warmup, span, rate)

    return factor


def _decayed(schedule: Scheduler, step: int, span: int, rate: float) -> float:
    done = step / span
    match schedule.decay:
        case "exponential":
            return schedule.decay_rate ** (math.floor(done) if schedule.staircase else done)
        case "linear":
            return max(1 - done, 0)
        case "cosine":
            span = schedule.t_0 or span
            while schedule.t_0 and step >= span:
                step, span = (
                    (step - span, span * schedule.t_mult) if schedule.t_mult > 1 else (step % span, span)
                )
            return _eased(1, schedule.eta_min / rate, step / span)
        case "polynomial":
            end = schedule.polynomial_end_lr
            return end + (1 - end) * max(1 - done, 0) ** schedule.polynomial_power
        case "inverse_sqrt":
            return min(schedule.inverse_sqrt_warmup_steps / max(step, 1), 1) ** 0.5
        case "one_cycle":
            start, peak = 1 / schedule.div_factor, schedule.pct_start
            if done < peak:
                return _eased(start, 1, done / peak)
            return _eased(1, start / schedule.final_div_factor, (done - peak) / (1 - peak))
        case "wsd":
            rising, steady = (
                schedule.wsd_warmup_fraction,
                schedule.wsd_warmup_fraction + schedule.wsd_stable_fraction,
            )
            if done < steady:
                return min((step + 1) / (rising * span + 1), 1)
            return _eased(1, 0, (done - steady) / max(schedule.wsd_decay_fraction, 1 / span))
    return 1.0


def higher_is_better(config: Config) -> bool:
    """Return whether the value that picks the best epoch is to be as high as it can."""
    field, metric = config.trainer.validation_field, config.trainer.validation_metric
    return any(
        lookup("metric", metric, output.type).cls.higher_is_better
        for output in config.output_features
        if output.name == field and any(each["type"] == metric for each in output.metrics)
    )


def with_plateaus(factor: Factor, config: Config, history: Callable[[], History]) -> Factor:
    """Return the factor, lowered once more for each plateau in the epochs so far."""
    schedule = config.trainer.learning_rate_scheduler
    key = log_key(config.trainer.validation_field or "", schedule.reduce_eval_metric)
    sign = -1 if schedule.reduce_eval_metric != "loss" and higher_is_better(config) else 1

    @cache
    def plateaus(epochs: int) -> int:
        found, best, waited = 0, math.inf, 0
        for epoch in history()[:epochs]:
            # A run with no rows held out has only its training values.
            value = sign * epoch[schedule.reduce_eval_split].get(key, epoch["training"].get(key, math.nan))
            best, waited = (value, 0) if value + LEAST_GAIN * abs(value) < best else (best, waited + 1)
            if waited > schedule.reduce_on_plateau_patience and best < math.inf:
                found, waited = found + 1, 0
        return min(found, schedule.reduce_on_plateau)

    return lambda step: factor(step) * schedule.reduce_on_plateau_rate ** plateaus(len(history()))


def balancing(config: Config, history: History) -> dict[str, float]:
    """Return what each output's loss is multiplied by under `loss_balancing`. The mean of those is 1."""
    names, kind = [each.name for each in config.output_features], config.trainer.loss_balancing
    if kind is None or not history:
        return dict.fromkeys(names, 1.0)
    weights = {}
    for name in names:
        first, last = (max(history[at]["training"][log_key(name, "loss")], LEAST_LOSS) for at in (0, -1))
        # The slope of log(1 + loss); the share of its first loss that is left; the precision that fits best.
        weights[name] = {"log_transform": 1 / (1 + last), "famo": last / first}.get(kind, 1 / last)
    return {name: weight * len(names) / sum(weights.values()) for name, weight in weights.items()}

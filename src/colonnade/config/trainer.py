"""The `trainer` section."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt

from colonnade.config.ludwig import without_ludwig_defaults
from colonnade.config.validation import Section, mapping, one_of, overlay, typed, validated
from colonnade.errors import ConfigError

Auto = Literal["auto"]
Fraction = Annotated[float, Field(ge=0, lt=1)]


class Optimizer(Section):
    """The `trainer.optimizer` section. Its keys other than `type` are arguments of torch's optimizer."""

    type: str


class Decaying(Optimizer):
    """The options of an optimizer that has weight decay. Adafactor has no others."""

    weight_decay: NonNegativeFloat = 0.0


class Sgd(Decaying):
    """The options of stochastic gradient descent."""

    momentum: Fraction = 0.0
    dampening: Fraction = 0.0
    nesterov: bool = False


class RAdam(Decaying):
    """The options of RAdam, which Adam and AdamW have too."""

    betas: tuple[Fraction, Fraction] = (0.9, 0.999)
    eps: PositiveFloat = 1e-8


class Adam(RAdam):
    """The options of Adam and AdamW."""

    amsgrad: bool = False


class RmsProp(Decaying):
    """The options of RMSprop."""

    momentum: Fraction = 0.0
    alpha: Fraction = 0.99
    eps: PositiveFloat = 1e-8
    centered: bool = False


class MuonOptions(Decaying):
    """The options of the Muon optimizer."""

    momentum: Fraction = 0.95
    nesterov: bool = True


class ShampooOptions(Decaying):
    """The options of the Shampoo optimizer."""

    betas: tuple[Fraction, Fraction] = (0.9, 0.95)


class Lbfgs(Optimizer):
    """The options of L-BFGS."""

    max_iter: PositiveInt = 20
    max_eval: PositiveInt | None = None
    tolerance_grad: NonNegativeFloat = 1e-7
    tolerance_change: NonNegativeFloat = 1e-9
    history_size: PositiveInt = 10
    line_search_fn: Literal["strong_wolfe"] | None = "strong_wolfe"


OPTIMIZERS: dict[str, type[Optimizer]] = {
    "sgd": Sgd,
    "adam": Adam,
    "adamw": Adam,
    "radam": RAdam,
    "adafactor": Decaying,
    "rmsprop": RmsProp,
    "muon": MuonOptions,
    "shampoo": ShampooOptions,
    "lbfgs": Lbfgs,
}
# Optimizers whose steps are on another scale than Adam's, which a combiner's own rate is meant for.
OWN_RATES = {"sgd": 0.03, "adafactor": 0.01, "rmsprop": 1e-3, "lbfgs": 1.0}
BLIND_RATE = 1e-3  # The learning rate of L-BFGS with no line search, which diverges at full steps.


class Scheduler(Section):
    """How the learning rate warms up and decays during training."""

    decay: Literal["linear", "exponential", "cosine"] | None = None
    decay_rate: float = Field(
        default=0.96, gt=0, le=1, description="Exponential decay's factor per `decay_steps`."
    )
    decay_steps: PositiveInt | None = Field(
        default=None,
        description="By default the whole run for linear and cosine decay, and 10,000 for exponential.",
    )
    staircase: bool = False
    warmup_fraction: float = Field(default=0.0, ge=0, le=1)


class Clipping(Section):
    """Limits on the gradients: on their overall norm, on each parameter's norm, or on each value."""

    clipglobalnorm: PositiveFloat | None = None
    clipnorm: PositiveFloat | None = None
    clipvalue: PositiveFloat | None = None


class TrainerConfig(Section):
    """How long a model trains, with which batches and optimizer, and how its best epoch is picked."""

    epochs: PositiveInt | Auto = "auto"
    train_steps: PositiveInt | None = Field(default=None, description="Optimizer steps. Overrules `epochs`.")
    time_limit: PositiveFloat | None = Field(default=None, description="Seconds.")
    batch_size: PositiveInt | Auto = "auto"
    max_batch_size: PositiveInt | None = Field(default=None, description="Bounds an automatic batch size.")
    eval_batch_size: PositiveInt | Auto | None = None
    eval_steps: PositiveInt | None = Field(
        default=None, description="Batches in each validation. Default: all."
    )
    should_shuffle: bool = True
    bucketing_field: str | None = Field(
        default=None, description="The input whose length groups rows into batches. Default: all that vary."
    )
    learning_rate: PositiveFloat | Auto = "auto"
    optimizer: dict[str, Any] = Field(default_factory=dict)
    learning_rate_scheduler: Scheduler = Scheduler()
    gradient_accumulation_steps: PositiveInt = 1
    gradient_clipping: Clipping = Clipping()
    regularization_type: Literal["l1", "l2", "l1_l2"] | None = "l2"
    regularization_lambda: NonNegativeFloat = 0.0
    average_decay: Fraction | Auto = Field(
        default=0.0, description="Of a moving average of the weights. 0: none."
    )
    early_stop: Annotated[int, Field(ge=-1)] | Auto = Field(
        default=5, description="Epochs without improvement. -1 turns it off."
    )
    validation_field: str | None = None
    validation_metric: str | None = None
    weight_column: str | None = Field(default=None, description="A column of row weights.")
    use_mixed_precision: bool | Auto = "auto"
    steps_per_checkpoint: NonNegativeInt = Field(
        default=0, description="0: as often as costs about 2% of the run."
    )


def resolve_trainer(
    given: Any, defaults: Mapping[str, Any], schema: type[TrainerConfig] = TrainerConfig
) -> TrainerConfig:
    """Check the user's `trainer` section, and return it laid over the model's own `defaults`."""
    section = without_ludwig_defaults(mapping(given, "trainer"), schema, "trainer", "trainer")
    optimizer = typed(section.get("optimizer"), "trainer.optimizer")
    optimizer = overlay({"type": "adamw"}, defaults.get("optimizer", {}), optimizer)
    if isinstance(optimizer["type"], str):
        optimizer["type"] = optimizer["type"].lower()
        own = OPTIMIZERS.get(optimizer["type"], Optimizer)
        optimizer = without_ludwig_defaults(
            optimizer, own, "trainer.optimizer", f"optimizer {optimizer['type']}"
        )
    if (rate := optimizer.pop("lr", None)) is not None:
        if section.get("learning_rate", "auto") not in ("auto", rate):
            raise ConfigError("trainer.learning_rate and trainer.optimizer.lr differ. Keep one of them.")
        section["learning_rate"] = validated(Rate, {"lr": rate}, "trainer.optimizer").lr
    optimizer = one_of(OPTIMIZERS, optimizer, "trainer.optimizer", Rate.model_fields).model_dump(mode="json")
    section["optimizer"] = optimizer
    kind = optimizer["type"]
    if kind == "sgd" and optimizer["nesterov"] and (not optimizer["momentum"] or optimizer["dampening"]):
        raise ConfigError("trainer.optimizer.nesterov needs a momentum above 0, and no dampening.")
    if kind == "lbfgs":  # Its line search replaces a schedule, and needs exact losses.
        defaults = {
            **defaults,
            "learning_rate_scheduler": {},
            "average_decay": 0.0,
            "use_mixed_precision": False,
        }
    if section.get("learning_rate", "auto") == "auto":
        section["learning_rate"] = OWN_RATES.get(kind, defaults.get("learning_rate", 1e-3))
        if kind == "lbfgs" and optimizer["line_search_fn"] is None:
            section["learning_rate"] = BLIND_RATE
    if section.get("gradient_accumulation_steps") == "auto":
        section["gradient_accumulation_steps"] = 1
    if type(clipping := section.get("gradient_clipping")) in (int, float):
        section["gradient_clipping"] = {"clipglobalnorm": clipping}
    for key in ("learning_rate_scheduler", "gradient_clipping"):
        section[key] = {**defaults.get(key, {}), **mapping(section.get(key), f"trainer.{key}")}
    section["learning_rate_scheduler"] = without_ludwig_defaults(
        section["learning_rate_scheduler"], Scheduler, "trainer.learning_rate_scheduler", "scheduler"
    )
    _imply_exponential(
        section["learning_rate_scheduler"], mapping(given, "").get("learning_rate_scheduler") or {}
    )
    trainer = validated(schema, {**defaults, **section}, "trainer")
    if isinstance(trainer.batch_size, int) and trainer.batch_size > (
        trainer.max_batch_size or trainer.batch_size
    ):
        raise ConfigError("trainer.batch_size is above trainer.max_batch_size. Lower it, or raise the bound.")
    if trainer.regularization_lambda and trainer.regularization_type is None:
        raise ConfigError("trainer.regularization_lambda needs a regularization_type: l1, l2 or l1_l2.")
    return trainer


def _imply_exponential(scheduler: dict[str, Any], given: Mapping[str, Any]) -> None:
    """`decay_rate` and `staircase` mean nothing to the other decays, so they choose this one."""
    if "decay" not in given and (given.keys() & {"decay_rate", "staircase"}):
        scheduler["decay"] = "exponential"


class Rate(Section):
    """The key `lr`, which the section of every optimizer accepts."""

    lr: PositiveFloat | None = Field(default=None, description="Another name for trainer.learning_rate.")

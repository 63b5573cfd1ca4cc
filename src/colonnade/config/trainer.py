"""The `trainer` section."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt, model_validator

from colonnade.config.compression import Method, parse
from colonnade.config.ludwig import without_ludwig_defaults
from colonnade.config.validation import Section, mapping, one_of, overlay, typed, validated
from colonnade.errors import ConfigError

Auto = Literal["auto"]
Fraction = Annotated[float, Field(ge=0, lt=1)]
Share = Annotated[float, Field(ge=0, le=1)]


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


class Adagrad(Decaying):
    """The options of Adagrad."""

    initial_accumulator_value: NonNegativeFloat = 0.0
    lr_decay: NonNegativeFloat = 0.0
    eps: PositiveFloat = 1e-10


class Adadelta(Decaying):
    """The options of Adadelta."""

    rho: Fraction = 0.9
    eps: PositiveFloat = 1e-6


class NAdam(RAdam):
    """The options of NAdam."""

    momentum_decay: NonNegativeFloat = 4e-3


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
    "adamax": RAdam,
    "nadam": NAdam,
    "adagrad": Adagrad,
    "adadelta": Adadelta,
    "adafactor": Decaying,
    "rmsprop": RmsProp,
    "muon": MuonOptions,
    "shampoo": ShampooOptions,
    "lbfgs": Lbfgs,
}
# Optimizers whose steps are on another scale than Adam's, which a combiner's own rate is meant for.
OWN_RATES = {"sgd": 0.03, "adafactor": 0.01, "rmsprop": 1e-3, "lbfgs": 1.0, "adagrad": 0.03, "adadelta": 1.0}
BLIND_RATE = 1e-3  # The learning rate of L-BFGS with no line search, which diverges at full steps.


DECAY_KEYS = {
    "cosine": ("t_0", "t_mult", "eta_min"),
    "polynomial": ("polynomial_power", "polynomial_end_lr"),
    "inverse_sqrt": ("inverse_sqrt_warmup_steps",),
    "one_cycle": ("pct_start", "div_factor", "final_div_factor"),
    "wsd": ("wsd_warmup_fraction", "wsd_stable_fraction", "wsd_decay_fraction"),
}


class Scheduler(Section):
    """How the learning rate warms up and decays during training."""

    decay: (
        Literal["linear", "exponential", "cosine", "polynomial", "inverse_sqrt", "one_cycle", "wsd"] | None
    ) = None
    decay_rate: float = Field(
        default=0.96, gt=0, le=1, description="Exponential decay's factor per `decay_steps`."
    )
    decay_steps: PositiveInt | None = Field(
        default=None,
        description="By default the whole run for linear and cosine decay, and 10,000 for exponential.",
    )
    staircase: bool = Field(default=False, description="Exponential decay in whole steps of `decay_steps`.")
    warmup_fraction: Share = Field(default=0.0, description="The share of the run over which the rate rises.")
    warmup_steps: NonNegativeInt = Field(default=0, description="The steps over which the rate rises.")
    warmup_evaluations: NonNegativeFloat = Field(default=0, description="Epochs, since each ends in one.")
    t_0: PositiveInt | None = Field(
        default=None, description="The steps after which cosine decay starts anew."
    )
    t_mult: PositiveInt = Field(default=1, description="Each new start lasts so many times as long.")
    eta_min: NonNegativeFloat = Field(default=0, description="The rate at which cosine decay ends.")
    polynomial_power: PositiveFloat = 1.0
    polynomial_end_lr: Share = Field(default=0.0, description="As a share of the learning rate.")
    inverse_sqrt_warmup_steps: PositiveInt = Field(default=4000, description="The decay begins after these.")
    pct_start: Fraction = Field(default=0.3, description="The share of one_cycle in which the rate rises.")
    div_factor: PositiveFloat = Field(default=25.0, description="one_cycle starts so many times lower.")
    final_div_factor: PositiveFloat = Field(default=1e4, description="It ends so many times below its start.")
    wsd_warmup_fraction: Share = 0.1
    wsd_stable_fraction: Share = 0.8
    wsd_decay_fraction: Share = 0.1
    reduce_on_plateau: NonNegativeInt = Field(
        default=0, description="How often a plateau may lower the rate."
    )
    reduce_on_plateau_patience: NonNegativeInt = Field(default=10, description="Epochs without improvement.")
    reduce_on_plateau_rate: float = Field(
        default=0.1, gt=0, le=1, description="The factor by which a plateau lowers the rate."
    )
    reduce_eval_metric: str = Field(
        default="loss", description="What has to improve: the loss, or the validation_metric."
    )
    reduce_eval_split: Literal["training", "validation"] = Field(
        default="training", description="The rows on which it has to improve."
    )

    @model_validator(mode="after")
    def _fits_decay(self) -> Self:
        for decay, keys in DECAY_KEYS.items():
            for key in keys if self.decay != decay else ():
                if getattr(self, key) != type(self).model_fields[key].default:
                    raise ValueError(f"{key} is for the decay {decay}. Set that, or remove the key")
        if self.wsd_warmup_fraction + self.wsd_stable_fraction + self.wsd_decay_fraction > 1 + 1e-6:
            raise ValueError("the three wsd fractions add up to more than 1. Lower one")
        return self


class Clipping(Section):
    """Limits on the gradients: on their overall norm, on each parameter's norm, or on each value."""

    clipglobalnorm: PositiveFloat | None = Field(
        default=None, description="The largest norm of all gradients together."
    )
    clipnorm: PositiveFloat | None = Field(
        default=None, description="The largest norm of each tensor's gradient."
    )
    clipvalue: PositiveFloat | None = Field(default=None, description="The largest size of each value.")


class TrainerConfig(Section):
    """How long a model trains, with which batches and optimizer, and how its best epoch is picked."""

    epochs: PositiveInt | Auto = Field(default="auto", description="Passes over the training rows.")
    train_steps: PositiveInt | None = Field(default=None, description="Optimizer steps. Overrules `epochs`.")
    time_limit: PositiveFloat | None = Field(default=None, description="Seconds.")
    batch_size: PositiveInt | Auto = Field(
        default="auto", description="The rows of one training batch, over all workers."
    )
    max_batch_size: PositiveInt | None = Field(default=None, description="Bounds an automatic batch size.")
    eval_batch_size: PositiveInt | Auto | None = Field(
        default=None, description="Rows at a time in validation and prediction."
    )
    eval_steps: PositiveInt | None = Field(
        default=None, description="Batches in each validation. Default: all."
    )
    should_shuffle: bool = Field(
        default=True, description="Whether each epoch takes the rows in a new order."
    )
    bucketing_field: str | None = Field(
        default=None, description="The input whose length groups rows into batches. Default: all that vary."
    )
    learning_rate: PositiveFloat | Auto = Field(
        default="auto",
        description="auto follows the combiner and the optimizer. optimizer.lr is another name for it.",
    )
    optimizer: dict[str, Any] = Field(
        default_factory=dict, description="Its type, by default adamw, and that type's options."
    )
    learning_rate_scheduler: Scheduler = Scheduler()
    gradient_accumulation_steps: PositiveInt = Field(default=1, description="Batches in each optimizer step.")
    gradient_clipping: Clipping = Clipping()
    regularization_type: Literal["l1", "l2", "l1_l2"] | None = Field(
        default="l2", description="The penalty on the weights."
    )
    regularization_lambda: NonNegativeFloat = Field(default=0.0, description="The size of that penalty.")
    average_decay: Fraction | Auto = Field(
        default=0.0, description="Of a moving average of the weights. 0: none."
    )
    early_stop: Annotated[int, Field(ge=-1)] | Auto = Field(
        default=5, description="Epochs without improvement. -1 turns it off."
    )
    validation_field: str | None = Field(
        default=None, description="The output that picks the best epoch. Default: combined, the total loss."
    )
    validation_metric: str | None = Field(
        default=None, description="Any metric of that output. Default: loss."
    )
    weight_column: str | None = Field(default=None, description="A column of row weights.")
    use_mixed_precision: bool | Auto = Field(
        default="auto", description="bfloat16 in training. auto: where the hardware gains from it."
    )
    compression: str | None = Field(
        default=None, description="Trains the network with its weights compressed, as by palette4 or int8."
    )
    steps_per_checkpoint: NonNegativeInt = Field(
        default=0, description="0: as often as costs about 2% of the run."
    )
    checkpoints_per_epoch: NonNegativeInt = Field(default=0, description="In place of steps_per_checkpoint.")
    loss_balancing: Literal["log_transform", "uncertainty", "nash_mtl", "famo"] | None = Field(
        default=None, description="Weighs several outputs anew after each epoch, by their losses."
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
    _follow_user(section["learning_rate_scheduler"], mapping(given, "").get("learning_rate_scheduler") or {})
    trainer = validated(schema, {**defaults, **section}, "trainer")
    if isinstance(trainer.batch_size, int) and trainer.batch_size > (
        trainer.max_batch_size or trainer.batch_size
    ):
        raise ConfigError("trainer.batch_size is above trainer.max_batch_size. Lower it, or raise the bound.")
    if trainer.compression is not None:
        method = parse(trainer.compression, "trainer.compression")
        trainer.compression = None if method == Method() else method.name
    if trainer.checkpoints_per_epoch and trainer.steps_per_checkpoint:
        raise ConfigError("trainer.checkpoints_per_epoch: steps_per_checkpoint is set too. Keep one of them.")
    if trainer.regularization_lambda and trainer.regularization_type is None:
        raise ConfigError("trainer.regularization_lambda needs a regularization_type: l1, l2 or l1_l2.")
    return trainer


def _follow_user(scheduler: dict[str, Any], given: Mapping[str, Any]) -> None:
    """Keep the model's own schedule from overruling the keys that the user has given."""
    warms_up = given.get("warmup_steps") or given.get("warmup_evaluations")
    if "warmup_fraction" not in given and (warms_up or given.get("decay") in ("one_cycle", "wsd")):
        scheduler["warmup_fraction"] = 0.0
    # `decay_rate` and `staircase` mean nothing to the other decays, so they choose this one.
    if "decay" not in given and (given.keys() & {"decay_rate", "staircase"}):
        scheduler["decay"] = "exponential"


class Rate(Section):
    """The key `lr`, which the section of every optimizer accepts."""

    lr: PositiveFloat | None = Field(default=None, description="Another name for trainer.learning_rate.")

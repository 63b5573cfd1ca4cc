"""Ludwig's old spellings, rewritten as today's.

Only names and places change here. What isn't recognised stays as it is, for the config's checks to name.
"""

import logging
from collections.abc import Iterator, Mapping
from typing import Any

from colonnade.config.features import InputConfig, OutputConfig
from colonnade.config.validation import join
from colonnade.errors import ConfigError
from colonnade.registry import Component, Kind, components, find

logger = logging.getLogger("colonnade")

Section = dict[str, Any]

LAYER_KEYS = {"fc_size": "output_size", "bias": "use_bias", "conv_bias": "conv_use_bias"}
IMAGE_LAYER_KEYS = {
    "num_filters": "out_channels",
    "filter_size": "kernel_size",
    "pool_size": "pool_kernel_size",
}
TOKEN_KEYS = {
    f"{level}{old}": new
    for level in ("word_", "char_")
    for old, new in {
        "sequence_length_limit": "max_sequence_length",
        "most_common": "most_common",
        "tokenizer": "tokenizer",
        "vocab_file": "vocab_file",
    }.items()
} | {"sequence_length_limit": "max_sequence_length"}
STRATEGIES = {"backfill": "bfill", "pad": "ffill"}
TRAINER_KEYS = {
    "increase_batch_size_on_plateau_max": "max_batch_size",
    "regularizer": "regularization_type",
    "validation_measure": "validation_metric",
}
SCHEDULER_KEYS = {  # These were keys of the trainer itself.
    **{key: key for key in ("decay", "decay_steps", "decay_rate", "staircase")},
    "learning_rate_warmup_epochs": "warmup_evaluations",
    "reduce_learning_rate_on_plateau": "reduce_on_plateau",
    "reduce_learning_rate_on_plateau_patience": "reduce_on_plateau_patience",
    "reduce_learning_rate_on_plateau_rate": "reduce_on_plateau_rate",
    "reduce_learning_rate_eval_metric": "reduce_eval_metric",
    "reduce_learning_rate_eval_split": "reduce_eval_split",
}
# Keys that today's Ludwig has dropped, and passes over.
RETIRED = {
    "combiner": ("bn_virtual_divider", "use_keras_batch_norm"),
    "trainer": ("shuffle_buffer_size",),
}
OLD_EXECUTORS = ("serial", "parallel", "fiber")
OLD_SAMPLERS = {"random": "variant_generator", "grid": "variant_generator", "pysot": "bayesopt"}
# Keys of the encoders that are named after a model. They have no component to ask.
MODEL_KEYS = {
    "pretrained_model_name_or_path",
    "use_pretrained",
    "trainable",
    "reduce_output",
    "model_variant",
}


def upgraded(config: Mapping[str, Any]) -> Section:
    """Return a copy of a config in today's spelling. One that has no old spelling comes back equal."""
    whole: Section = _copied(config)
    _rename(whole, {"training": "trainer"}, "")
    trainer = _section(whole, "trainer")
    dropout = trainer.pop("dropout_rate", None) if _has_dropout_switch(whole, trainer) else None
    _upgrade_trainer(trainer, whole.get("model_type"))
    _upgrade_layers(_section(whole, "combiner"), "combiner", dropout)
    for name, keys in RETIRED.items():
        for key in (key for key in keys if key in _section(whole, name)):
            del whole[name][key]
            logger.warning(f"{name}.{key} has no effect in today's Ludwig, and has none here.")
    _upgrade_split(_section(whole, "preprocessing"))
    _upgrade_defaults(whole)
    for feature, path, is_output in features_of(whole):
        if feature.get("type") == "numerical":
            feature["type"] = "number"
        if whole.get("model_type") != "llm":  # Its features have keys of their own.
            _upgrade_feature(feature, path, is_output, dropout)
    _upgrade_search(_section(whole, "hyperopt"))
    return whole


def features_of(config: Section) -> Iterator[tuple[Section, str, bool]]:
    """Yield each feature that is written as keys and values, with its path and whether it is an output."""
    for key in ("input_features", "output_features"):
        for at, feature in enumerate(entries if isinstance(entries := config.get(key), list) else ()):
            if isinstance(feature, dict):
                yield feature, f"{key}[{at}]", key == "output_features"


def _copied(value: Any) -> Any:
    """A copy in which no two places share a section, as they do through a YAML alias."""
    if isinstance(value, Mapping):
        return {key: _copied(item) for key, item in value.items()}
    return list(map(_copied, value)) if isinstance(value, list | tuple) else value


def _section(parent: Section, key: str) -> Section:
    """The section under a key, to change in place. Anything else there gives one that belongs nowhere."""
    return section if isinstance(section := parent.get(key), dict) else {}


def opened(parent: Section, key: str, path: str) -> Section:
    """Return the section under a key, to add keys to. It is made if it is absent, or is a type's name."""
    given = parent.get(key)
    if given is None or isinstance(given, str):
        parent[key] = {} if given is None else {"type": given}
    elif not isinstance(given, dict):
        raise ConfigError(f"{join(path, key)}: expected keys and values.")
    return parent[key]


def put(section: Section, key: str, value: Any, old_path: str, path: str) -> None:
    """Set the key that the one at `old_path` stands for. It is an error if that has another value."""
    if section.setdefault(key, value) != value:
        raise ConfigError(f"{old_path}: it stands for {join(path, key)}, which is set too. Keep one of them.")


def _rename(section: Section, names: Mapping[str, str], path: str) -> None:
    for old in [key for key in section if key in names]:
        put(section, names[old], section.pop(old), join(path, old), path)


def _upgrade_trainer(trainer: Section, model_type: Any) -> None:
    _rename(trainer, TRAINER_KEYS, "trainer")
    if model_type != "llm" and trainer.get("type") in ("trainer", "lightgbm_trainer"):
        del trainer["type"]
    if trainer.get("eval_batch_size") == 0:
        trainer["eval_batch_size"] = None
    if isinstance(trainer.get("decay"), bool):
        trainer["decay"] = "exponential" if trainer["decay"] else None
    for old in [key for key in trainer if key in SCHEDULER_KEYS]:
        scheduler, path = opened(trainer, "learning_rate_scheduler", "trainer"), f"trainer.{old}"
        put(scheduler, SCHEDULER_KEYS[old], trainer.pop(old), path, "trainer.learning_rate_scheduler")
    optimizer, path = _section(trainer, "optimizer"), "trainer.optimizer"
    _rename(optimizer, {"epsilon": "eps", "beta_1": "beta1", "beta_2": "beta2"}, path)
    if optimizer.keys() & {"beta1", "beta2"}:
        betas = [optimizer.pop("beta1", 0.9), optimizer.pop("beta2", 0.999)]
        put(optimizer, "betas", betas, f"{path}.beta1", path)


def _has_dropout_switch(value: Any, trainer: Section) -> bool:
    """Whether the trainer's `dropout_rate` is 0, or is the rate of some layer that says `dropout: true`."""
    if isinstance(value, dict):
        if value.get("dropout") is True or trainer.get("dropout_rate") == 0:
            return True
        value = list(value.values())
    return isinstance(value, list) and any(_has_dropout_switch(each, trainer) for each in value)


def _upgrade_layers(section: Section, path: str, dropout: Any, of_image: bool = False) -> None:
    """Upgrade a built-in encoder, combiner or decoder, with its layers. A plugin's keys are its own."""
    kind: Any = path.rpartition(".")[2]
    old = section.keys() & {*LAYER_KEYS, *IMAGE_LAYER_KEYS, "dropout", "fc_layers", "conv_layers"}
    if old and kind in ("encoder", "combiner", "decoder") and _is_plugin(kind, section.get("type")):
        return
    _rename(section, LAYER_KEYS | (IMAGE_LAYER_KEYS if of_image else {}), path)
    if isinstance(section.get("dropout"), bool) and dropout is not None:
        section["dropout"] = dropout if section["dropout"] else 0.0
    for key in ("fc_layers", "conv_layers"):
        for at, layer in enumerate(section[key] if isinstance(section.get(key), list) else ()):
            if isinstance(layer, dict):
                _upgrade_layers(layer, f"{path}.{key}[{at}]", dropout, of_image)


def _is_plugin(kind: Kind, name: Any) -> bool:
    return name is not None and (found := find(kind, name)) is not None and not found.built_in


def _upgrade_split(preprocessing: Section) -> None:
    shares, column = (preprocessing.pop(key, None) for key in ("split_probabilities", "stratify"))
    is_random = preprocessing.pop("force_split", None) is not None and preprocessing.get("split") is None
    keys = (
        {"type": "stratify", "column": column}
        if column is not None
        else {"type": "random"}
        if is_random
        else {}
    )
    for key, value in (keys | ({} if shares is None else {"probabilities": shares})).items():
        old = "split_probabilities" if key == "probabilities" else "stratify"
        split = opened(preprocessing, "split", "preprocessing")
        put(split, key, value, f"preprocessing.{old}", "preprocessing.split")


def _upgrade_defaults(config: Section) -> None:
    """Each type's preprocessing once stood in the top-level `preprocessing`."""
    preprocessing = _section(config, "preprocessing")
    _rename(preprocessing, {"numerical": "number"}, "preprocessing")
    _rename(_section(config, "defaults"), {"numerical": "number"}, "defaults")
    sections = [key for key, value in preprocessing.items() if isinstance(value, dict) and key != "split"]
    for name in (name for name in sections if find("feature_type", name)):
        old, path = preprocessing.pop(name), f"defaults.{name}"
        new = opened(opened(opened(config, "defaults", ""), name, "defaults"), "preprocessing", path)
        for key, value in (_section(old, "preprocessing") or old).items():
            put(new, key, value, f"preprocessing.{name}.{key}", f"{path}.preprocessing")
        if not preprocessing:
            del config["preprocessing"]
    for name, own in _section(config, "defaults").items():
        if isinstance(own, dict):
            if own.get("type") == name:
                del own["type"]
            _upgrade_parts(own, name, join("defaults", name), None)


def _upgrade_feature(feature: Section, path: str, is_output: bool, dropout: Any) -> None:
    if feature.get("weight_regularization", True) is None:
        del feature["weight_regularization"]
    known = (OutputConfig if is_output else InputConfig).model_fields
    loose = [key for key in feature if key not in known and key != "active"]
    if loose and (kind := find("feature_type", feature.get("type"))):
        part: Kind = "decoder" if is_output else "encoder"
        own, read = _keys_of(part, feature.get(part), kind), {*kind.schema.model_fields, *TOKEN_KEYS}
        # A key that fits neither is a typo, and stays to be named as one.
        for key in (key for key in loose if key in own or key in read):
            home = part if key in own else "preprocessing"
            put(opened(feature, home, path), key, feature.pop(key), join(path, key), f"{path}.{home}")
    _upgrade_parts(feature, feature.get("type"), path, dropout)


def _keys_of(part: Kind, section: Any, feature_type: Component) -> set[str]:
    """The keys that a feature's encoder or decoder takes. If it names none, those that any takes."""
    name = section.get("type") if isinstance(section, dict) else section
    found = [each for each in components(part, feature_type.name) if name in (None, each.name)]
    keys = {key for each in found for key in each.schema.model_fields} if found else set(MODEL_KEYS)
    old = LAYER_KEYS | IMAGE_LAYER_KEYS
    return keys | {"representation"} | {key for key, new in old.items() if new in keys}


def _upgrade_parts(owner: Section, feature_type: Any, path: str, dropout: Any) -> None:
    """Upgrade the sections of a feature, or of a type's `defaults`."""
    for part in ("encoder", "decoder"):
        _upgrade_layers(_section(owner, part), f"{path}.{part}", dropout, feature_type == "image")
    preprocessing, place = _section(owner, "preprocessing"), f"{path}.preprocessing"
    if feature_type in ("text", "sequence"):
        _rename(preprocessing, TOKEN_KEYS, place)
    if isinstance(preprocessing.get("audio_feature"), dict):
        for key, value in preprocessing.pop("audio_feature").items():
            put(preprocessing, key, value, f"{place}.audio_feature.{key}", place)
    if isinstance(strategy := preprocessing.get("missing_value_strategy"), str):
        preprocessing["missing_value_strategy"] = STRATEGIES.get(strategy, strategy)
    if _section(owner, "loss").get("class_weights") == 1:
        del owner["loss"]["class_weights"]


def _upgrade_search(search: Section) -> None:
    executor, sampler = _section(search, "executor"), _section(search, "sampler")
    if executor.get("type") in OLD_EXECUTORS:
        executor["type"] = "ray"
    _rename(executor, {"num_workers": "max_concurrent_trials"}, "hyperopt.executor")
    kind = sampler.get("type", "ray")
    for old, path in ((executor, "hyperopt.executor"), (sampler, "hyperopt.sampler")):
        if "search_alg" in old:
            put(search, "search_alg", old.pop("search_alg"), f"{path}.search_alg", "hyperopt")
    for key in [key for key in sampler if key in ("num_samples", "scheduler")]:
        executor = opened(search, "executor", "hyperopt")
        put(executor, key, sampler.pop(key), f"hyperopt.sampler.{key}", "hyperopt.executor")
    if kind in ("ray", *OLD_SAMPLERS) and search.get("sampler") in ({}, {"type": kind}):
        del search["sampler"]
        if kind != "ray":
            search.setdefault("search_alg", {"type": OLD_SAMPLERS[kind]})
    if parameters := _section(search, "parameters"):
        _rename(
            parameters,
            {old: new for old in parameters if (new := _searched(old)) != old},
            "hyperopt.parameters",
        )
        search["parameters"] = {name: _space(own, kind == "grid") for name, own in parameters.items()}


def _searched(name: Any) -> Any:
    """Today's name of a searched parameter."""
    if not isinstance(name, str):
        return name
    section, _, key = name.partition(".")
    if section in ("training", "trainer"):
        if key in SCHEDULER_KEYS:
            return f"trainer.learning_rate_scheduler.{SCHEDULER_KEYS[key]}"
        return f"trainer.{TRAINER_KEYS.get(key, key)}"
    return name.removesuffix("fc_size") + "output_size" if name.endswith(".fc_size") else name


def _space(space: Any, is_grid: bool) -> Any:
    """Today's form of a space that was written with a `type`, and a `low` and a `high` or `values`."""
    if not isinstance(space, dict) or "space" in space:
        return space
    if space.get("type") == "category" and space.keys() == {"type", "values"}:
        return (
            {"space": "grid_search", "values": space["values"]}
            if is_grid
            else {"space": "choice", "categories": space["values"]}
        )
    is_range = {"type", "low", "high"} <= space.keys() <= {"type", "low", "high", "scale", "steps"}
    if not is_range or space["type"] not in ("int", "float"):
        return space
    low, high, is_log, is_whole = (
        space["low"],
        space["high"],
        space.get("scale") == "log",
        space["type"] == "int",
    )
    if not is_grid:
        name = "int" if is_whole else "loguniform" if is_log else "uniform"
        return {"space": name, "lower": low, "upper": high}
    try:
        count = space.get("steps") or (high - low + 1 if is_whole else 0)
        shares = [step / (count - 1) for step in range(min(count, 1001))]
        values = [low * (high / low) ** each if is_log else low + (high - low) * each for each in shares]
        return {
            "space": "grid_search",
            "values": [round(each) if is_whole else float(f"{each:.6g}") for each in values],
        }
    except (TypeError, ArithmeticError):
        return space

"""Configs that the tests of this folder share."""

import copy

SMALL = {
    "input_features": [{"name": "age", "type": "number"}, {"name": "job", "type": "category"}],
    "output_features": [{"name": "churn", "type": "binary"}],
}

# Every section, and every kind of nesting.
FULL = {
    "input_features": [
        {"name": "age", "type": "number", "encoder": {"type": "dense", "fc_layers": [{"output_size": 4}]}},
        {"name": "years", "type": "number", "tied": "age"},
        {"name": "job", "type": "category", "column": "Job title", "encoder": "embed"},
        {"name": "member", "type": "binary", "preprocessing": {"fallback_true_label": "gold"}},
        {"name": "joined", "type": "date", "preprocessing": {"datetime_format": "%d.%m.%Y"}},
    ],
    "output_features": [
        {"name": "churn", "type": "binary", "loss": {"positive_class_weight": 2}},
        {"name": "plan", "type": "category", "dependencies": ["churn"], "metrics": ["roc_auc"]},
        {"name": "spend", "type": "number", "loss": "huber", "clip": [0, 100]},
    ],
    "combiner": {"type": "concat", "fc_layers": [{"output_size": 8, "norm": "layer"}]},
    "trainer": {"optimizer": {"type": "adam", "lr": 0.01}, "weight_column": "w"},
    "preprocessing": {"split": {"type": "stratify", "column": "plan"}},
    "defaults": {"category": {"preprocessing": {"most_common": 50}, "decoder": {"num_fc_layers": 1}}},
    "backend": {"type": "local"},
}


def small(inputs=None, output=None, **sections):
    """SMALL with further keys in its first input, in its output, and at the top."""
    config = copy.deepcopy(SMALL) | sections
    if inputs:
        config["input_features"][0] |= inputs
    if output:
        config["output_features"][0] |= output
    return config


ACCEPTED = [
    SMALL,
    FULL,
    small({"encoder": "dense"}, {"decoder": "classifier", "loss": "focal_loss"}, combiner="concat"),
    small({"encoder": None, "preprocessing": None}, {"metrics": None, "dependencies": None}, trainer=None),
    small({"name": 2024, "column": None}, {"metrics": ["f1", {"type": "recall"}]}),
    small({"encoder": {"embedding_size": 4}}, {"loss": {"weight": 2}}, combiner={"num_members": 2}),
    small(output={"loss": {"class_weights": {"yes": 3}}, "threshold": 0.3, "calibration": True}),
    small(output={"type": "category", "top_k": 2, "loss": {"class_weights": "balanced"}}),
    small(trainer={"optimizer": "sgd", "early_stop": -1, "gradient_clipping": 0.5}),
    small(trainer={"optimizer": {"type": "AdamW", "lr": 1e-3, "betas": [0.9, 0.99]}}),
    small(trainer={"optimizer": {"weight_decay": 0.1}, "gradient_accumulation_steps": "auto"}),
    small(trainer={"optimizer": "lbfgs", "learning_rate_scheduler": None, "gradient_clipping": None}),
    small(trainer={"learning_rate_scheduler": {"decay_rate": 0.5}, "validation_metric": "roc_auc"}),
    small(preprocessing={"split": "fixed", "oversample_minority": 0.5}),
    small(preprocessing={"split": {"probabilities": [0.8, 0.2, 0]}, "sample_ratio": 0.5}),
    small({"preprocessing": {"num_processes": 4}}, backend="local", ludwig_version="0.10", model_type="ecd"),
    small(defaults={"number": {"encoder": "passthrough", "loss": "huber"}, "date": None}),
]


def places(value, trail=()):
    """The trail of keys and indexes to every value inside."""
    items = value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else ()
    for key, inner in items:
        yield (*trail, key)
        yield from places(inner, (*trail, key))


def edited(config, trail, edit):
    """A copy, after `edit(holder, key)` at the end of the trail."""
    holder = config = copy.deepcopy(config)
    for key in trail[:-1]:
        holder = holder[key]
    edit(holder, trail[-1])
    return config


def misspelled(key):
    return key + key[-1]


def typos(config):
    """The config with each key misspelled in turn, after the trail to that key."""
    for trail in places(config):
        if isinstance(trail[-1], str):
            yield trail, edited(config, trail, lambda at, key: at.update({misspelled(key): at.pop(key)}))


def dotted(trail):
    return "".join(f"[{key}]" if isinstance(key, int) else f".{key}" for key in trail).lstrip(".")

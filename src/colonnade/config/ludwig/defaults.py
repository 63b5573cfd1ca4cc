"""Ludwig's options that Colonnade lacks, at the values that Ludwig's documentation spells out for them.

A config that was copied from there has them all. At any other value they are refused.
"""

import logging
from collections.abc import Iterable, Mapping
from typing import Any

from pydantic import BaseModel, TypeAdapter, ValidationError

from colonnade.config.validation import join

logger = logging.getLogger("colonnade")

Table = Mapping[str, Mapping[str, Any]]  # By the kind of section, alone or with its type or name.


class OneOf(frozenset[str]):
    """Several values, none of which changes the result. Padding is masked, and delimiters are detected."""


def _none(keys: str) -> dict[str, None]:
    return dict.fromkeys(keys.split())


_MEDIA = _none("fill_value prefetch_size lazy_cache_dir") | {"mode": "lazy"}
_TOKENS = {
    "padding": OneOf({"left", "right"}),
    "padding_symbol": "<PAD>",
    "unknown_symbol": "<UNK>",
    "ngram_size": 2,
}

# These ask for nothing, or for what Colonnade does too.
IDLE: Table = {
    "encoder": {
        **_none(
            "vocab adapter norm_params conv_norm_params fc_norm_params embedding_initializer encoding_size"
        ),
        "max_sequence_length": None,
        **_none("pretrained_embeddings pretrained_kwargs num_conv_layers num_fc_layers num_channels"),
        **dict.fromkeys(["skip", "use_rope", "force_embedding_size", "saved_weights_in_checkpoint"], False),
        "representation": "dense",
        "embeddings_trainable": True,
        "should_embed": True,
    },
    "image stacked_cnn": {"use_pretrained": False},
    "category sparse": {"dropout": 0.0, "embeddings_trainable": False},
    "timeseries passthrough": {"reduce_output": None},
    "date embed": {
        **_none("norm fc_layers"),
        "num_fc_layers": 0,
        "dropout": 0.0,
        "output_size": 10,
        "activation": "relu",
        "use_bias": True,
        "weights_initializer": "xavier_uniform",
        "bias_initializer": "zeros",
    },
    "decoder": {
        **_none("fc_norm_params input_size num_classes calibration clip"),
        "fc_bias_initializer": "zeros",
        "mc_dropout_samples": 0,
        "multiplier": 1.0,
        "teacher_forcing_decay": "none",
        "teacher_forcing_decay_rate": 0.01,
    },
    "loss": {
        "class_similarities": None,
        "class_similarities_temperature": 0,
        "unique": False,
        "labels_smoothing": 0,
    },
    "combiner": {"norm_params": None, "batch_ensemble": False, "num_ensemble_members": 4},
    "feature_type number": {"computed_outlier_fill_value": 0},
    "feature_type category": {"tokenizer": "untokenized"},
    "feature_type sequence": _TOKENS | _none("vocab_file sequence_length"),
    "feature_type text": {
        **_TOKENS,
        **_none("vocab_file sequence_length"),
        "compute_idf": False,
        "prompt": _none("template task") | {"retrieval": _none("type index_name model_name") | {"k": 0}},
    },
    "feature_type vector": {"fill_value": ""},
    "feature_type timeseries": {"fill_value": "", "tokenizer": OneOf({"space", "comma"})},
    "feature_type audio": _MEDIA | _none("norm num_fft_points") | {"type": "fbank", "padding_value": 0.0},
    "feature_type image": {
        **_MEDIA,
        **_none("standardize_image num_classes"),
        **dict.fromkeys(["infer_image_num_channels", "infer_image_dimensions"], True),
        **dict.fromkeys(["infer_image_num_classes", "requires_equal_dimensions"], False),
    },
    "output timeseries": {"timeseries_length_limit": 256},
    "preprocessing": {"global_max_sequence_length": None},
    "trainer": {
        **_none("layers_to_freeze_regex loss_balancing_preference_vector model_soup"),
        "skip_all_evaluation": False,
        "loss_balancing": "none",
        "loss_balancing_alpha": 1.5,
        "loss_balancing_lr": 0.01,
        "loss_balancing_tchebycheff_weight": 0.5,
        "contrastive_pretrain_epochs": 0,
        "contrastive_pretrain_temperature": 0.07,
        "contrastive_pretrain_projection_dim": 128,
        "contrastive_pretrain_learnable_temperature": True,
        "modality_dropout": 0.0,
        "model_soup_top_k": 5,
    },
    "scheduler": {"max_lr": None},
    "optimizer adafactor": {"scale_parameter": True, "warmup_init": False},
}
# These name a detail that Colonnade does in a way of its own, and so they get a notice.
OTHERWISE: Table = {
    "encoder": {"recurrent_initializer": "orthogonal", "weights_initializer": "uniform"},
    "encoder tf_idf": {"ngram_range": [1, 1], "max_df": 1.0, "min_df": 1},
    "decoder": {
        "fc_weights_initializer": "xavier_uniform",
        "reduce_input": "sum",
        "beam_length_penalty": 1.0,
    },
    "feature_type timeseries": {"padding": "right", "padding_value": 0.0},
    "feature_type audio": {"missing_value_strategy": "bfill", "window_type": "hamming"},
    "feature_type image": {
        "missing_value_strategy": "bfill",
        "infer_image_max_height": 256,
        "infer_image_max_width": 256,
        "infer_image_sample_size": 100,
    },
    "optimizer adafactor": {"relative_step": True},
}


def _lists(table: Table, scopes: Iterable[str], key: str, value: Any) -> bool:
    entries = (table[scope][key] for scope in scopes if key in table.get(scope, ()))
    listed = (each for entry in entries for each in (entry if isinstance(entry, OneOf) else [entry]))
    return any(each == value and isinstance(each, bool) == isinstance(value, bool) for each in listed)


def _takes(schema: type[BaseModel], key: str, value: Any) -> bool:
    try:
        annotation: Any = schema.model_fields[key].annotation
        TypeAdapter(annotation).validate_python(value)
    except (KeyError, ValidationError):
        return False
    return True


def without_ludwig_defaults(
    section: Mapping[str, Any], schema: type[BaseModel], path: str, *scopes: str
) -> dict[str, Any]:
    """Return the section without those of Ludwig's defaults that its schema would refuse.

    `scopes` are the keys of `IDLE` and `OTHERWISE` that apply to this section. Dropping a value that is in
    `OTHERWISE` gives a warning.
    """
    kept, replaced = {}, []
    for key, value in section.items():
        idle, otherwise = (_lists(table, scopes, key, value) for table in (IDLE, OTHERWISE))
        if not (idle or otherwise) or _takes(schema, key, value):
            kept[key] = value
        elif otherwise:
            replaced.append(join(path, key))
    if replaced:
        logger.warning(f"{', '.join(replaced)}: Colonnade has a way of its own for this default of Ludwig's.")
    return kept

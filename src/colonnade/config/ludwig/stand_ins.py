"""Ludwig's options that Colonnade does in a way of its own, replaced by ours that give such a result."""

import logging
import re
from collections.abc import Mapping
from typing import Any

from colonnade.config.components import note_machinery
from colonnade.config.learners import NETWORK_KEYS
from colonnade.config.ludwig.spellings import Section, features_of, opened, put, upgraded
from colonnade.config.validation import check_keys, join, mapping, typed
from colonnade.errors import ConfigError, quote, suggest
from colonnade.registry import find

logger = logging.getLogger("colonnade")

MODEL = "pretrained_model_name_or_path"
TEXT_MODELS = {
    "albert": "albert/albert-base-v2",
    "bert": "google-bert/bert-base-uncased",
    "camembert": "almanach/camembert-base",
    "distilbert": "distilbert/distilbert-base-uncased",
    "electra": "google/electra-small-discriminator",
    "gpt": "openai-community/openai-gpt",
    "gpt2": "openai-community/gpt2",
    "modernbert": "answerdotai/ModernBERT-base",
    "roberta": "FacebookAI/roberta-base",
    "t5": "google-t5/t5-small",
    "xlmroberta": "FacebookAI/xlm-roberta-base",
}
POOLED = ("albert", "bert", "roberta", "xlmroberta")  # Ludwig reads these by their own summary.
# By `model_variant`, of which the first is Ludwig's default.
IMAGE_MODELS: dict[str, dict[Any, str]] = {
    "resnet": {depth: f"microsoft/resnet-{depth}" for depth in (50, 18, 34, 101, 152)},
    "vit": {"b_16": "google/vit-base-patch16-224", "l_16": "google/vit-large-patch16-224"},
    "convnext": {size: f"facebook/convnext-{size}-224" for size in ("base", "tiny", "small", "large")},
    "swin_transformer": {
        size[0]: f"microsoft/swin-{size}-patch4-window7-224" for size in ("tiny", "small", "base")
    },
    "mobilenetv2": {"base": "google/mobilenet_v2_1.0_224"},
    "siglip": {"base": "google/siglip-base-patch16-224"},
}
# They describe a network that starts at random. Ludwig too passes over them where it is pretrained.
ARCHITECTURE = re.compile(
    r"vocab(_size)?|hidden_(size|act)|num_(hidden_layers|attention_heads)|intermediate_size|layer_norm_eps"
    r"|max_position_embeddings|type_vocab_size|initializer_range|pad_token_id|position_embedding_type"
    r"|(hidden|attention_probs)_dropout_prob|classifier_dropout|gradient_checkpointing|model_cache_dir"
)
WORD_TOKENIZER = re.compile(r"[a-z]+_tokenize")
SMALLER_OPTIMIZER = re.compile(r"(?:paged_)?(sgd|adamw?|adagrad|rmsprop)(?:_8bit)?")

BACKENDS = ("local", "ray", "horovod", "deepspeed")
BACKEND_KEYS = (
    *("type", "cache_dir", "cache_format", "loader", "processor", "trainer", "preprocessor_kwargs"),
    *("zero_optimization", "fp16", "bf16"),
)
PLAIN_PARTS = ("passthrough", "onehot", "regressor", "classifier")  # They ask nothing of trees.
TREE_KEYS = {"num_boost_round": "max_rounds"}
TREE_MACHINERY = ("verbose", "tree_learner", "boosting_rounds_per_checkpoint", "feature_pre_filter")
# Keys of the trainer that mean the same for trees.
BESIDE_TREES = ("eval_batch_size", "evaluate_training_set", "time_limit", "weight_column")
PLATEAU = "increase_batch_size_on_plateau"
PLATEAU_KEYS = {
    PLATEAU: "reduce_on_plateau",
    f"{PLATEAU}_patience": "reduce_on_plateau_patience",
    f"{PLATEAU}_rate": "reduce_on_plateau_rate",
    "increase_batch_size_eval_metric": "reduce_eval_metric",
    "increase_batch_size_eval_split": "reduce_eval_split",
}


def in_our_terms(config: Mapping[str, Any]) -> Section:
    """Return a copy of a config, which may be of any of Ludwig's versions, with our own options only."""
    whole = upgraded(config)
    if whole.get("model_type") == "gbm" and not find("model_type", "gbm"):
        _trees_alone(whole)
    if isinstance(trainer := whole.get("trainer"), dict):
        _effective_batch(trainer)
        _larger_batches(trainer)
        _optimizer(trainer)
    _norms(whole.get("combiner"), "combiner")
    if whole.get("model_type") == "llm":
        return whole
    defaults = given if isinstance(given := whole.get("defaults"), dict) else {}
    for name, own in defaults.items():
        if isinstance(own, dict):
            _parts(own, name, join("defaults", name))
    images = own if isinstance(own := defaults.get("image"), dict) else {}
    augmentation = images.pop("augmentation", None)
    for feature, path, _ in features_of(whole):
        _parts(feature, feature.get("type"), path)
        if feature.get("type") == "image" and augmentation is not None:
            feature.setdefault("augmentation", augmentation)
        decoder = feature.get("decoder")
        if isinstance(decoder, dict) and decoder.get("calibration") == "temperature_scaling":
            del decoder["calibration"]
            feature["calibration"] = True
    return whole


def workers_of(given: Any) -> int | None:
    """Check the `backend` section, and return the number of workers that it asks for, if it asks for any."""
    if not (backend := typed(given, "backend")):
        return None
    check_keys(backend, BACKEND_KEYS, "backend")
    if (kind := backend.get("type", "local")) not in BACKENDS:
        raise ConfigError(f"backend.type: {quote(kind)} is not supported. {suggest(kind, BACKENDS)}")
    workers = typed(backend.get("trainer"), "backend.trainer").get("num_workers")
    if workers is not None and (type(workers) is not int or workers < 1):
        raise ConfigError(f"backend.trainer.num_workers: should be 1 or more, but is {quote(workers)}.")
    if kind == "local" and workers is None:
        note_machinery("backend")
    else:
        logger.warning(
            f"backend: Colonnade's own workers stand in for {kind}, and of this section only "
            "trainer.num_workers is used. Each worker holds the whole model. For several hosts, use torchrun."
        )
    return workers


def _trees_alone(config: Section) -> None:
    trees, trainer = find("learner", "trees"), mapping(config.get("trainer"), "trainer")
    assert trees is not None
    for key in ("learners", "combiner"):
        if config.get(key):
            raise ConfigError(f"{key}: the model type gbm is the trees alone. Remove one of the two keys.")
    defaults = mapping(config.get("defaults"), "defaults")
    sections = [(own, path) for own, path, _ in features_of(config)]
    sections += [(own, f"defaults.{name}") for name, own in defaults.items() if isinstance(own, dict)]
    for own, path in sections:
        for key in (key for key in NETWORK_KEYS if own.get(key)):
            if own[key] not in (*PLAIN_PARTS, *({"type": name} for name in PLAIN_PARTS)):
                raise ConfigError(
                    f"{path}.{key}: the model type gbm has no network to use it. Remove the key."
                )
    if trainer.get("boosting_type") == "gbdt":
        del trainer["boosting_type"]
    for key in [key for key in trainer if key in TREE_MACHINERY]:
        note_machinery(f"trainer.{key}")
        del trainer[key]
    settings = [key for key in trees.schema.model_fields if key not in TREE_KEYS.values()]
    check_keys(trainer, [*settings, *TREE_KEYS, *BESIDE_TREES], "trainer")
    options = {TREE_KEYS.get(key, key): trainer.pop(key) for key in list(trainer) if key not in BESIDE_TREES}
    if type(patience := options.get("early_stop")) is int:
        options["early_stop"] = patience > 0
    if options.get("max_depth") == -1:  # LightGBM's word for no limit of the user's.
        del options["max_depth"]
    config |= {"model_type": "ecd", "trainer": trainer, "learners": [{"type": "trees", **options}]}


def _effective_batch(trainer: Section) -> None:
    """Our `batch_size` counts the rows of all workers, so a step's rows are that times the accumulation."""
    if (rows := trainer.pop("effective_batch_size", "auto")) in ("auto", None):
        return
    path, keys = "trainer.effective_batch_size", ("batch_size", "gradient_accumulation_steps")
    if type(rows) is not int or rows < 1:
        raise ConfigError(f"{path}: should be 1 or more, or 'auto', but is {quote(rows)}.")
    size, steps = (own if type(own := trainer.get(key)) is int and own > 0 else None for key in keys)
    size = size or max(rows // (steps or 1), 1)
    steps = steps or max(rows // size, 1)
    if size * steps != rows:
        raise ConfigError(
            f"{path}: {rows} should be batch_size times gradient_accumulation_steps, which is {size} times "
            f"{steps}. Change it, or remove it."
        )
    trainer |= {
        key: own for key, own in zip(keys, (size, steps), strict=True) if trainer.get(key) in ("auto", None)
    }


def _larger_batches(trainer: Section) -> None:
    """A batch that is n times larger acts as a rate that is n times lower (Smith and others, 2018)."""
    if not trainer.get(PLATEAU):
        for key in PLATEAU_KEYS:  # With it off, the others say nothing.
            trainer.pop(key, None)
        return
    growth = trainer.get(f"{PLATEAU}_rate", 2)
    if type(growth) not in (int, float) or not growth > 1:
        raise ConfigError(f"trainer.{PLATEAU}_rate: should be above 1, but is {quote(growth)}.")
    scheduler = opened(trainer, "learning_rate_scheduler", "trainer")
    if scheduler.get("reduce_on_plateau"):
        raise ConfigError(f"trainer.{PLATEAU}: reduce_on_plateau does the same here. Keep one of them.")
    given = {new: trainer.pop(old) for old, new in PLATEAU_KEYS.items() if old in trainer}
    scheduler |= {"reduce_on_plateau_patience": 5} | given | {"reduce_on_plateau_rate": 1 / growth}
    logger.warning(f"trainer.{PLATEAU}: the learning rate falls instead, to much the same effect.")


def _optimizer(trainer: Section) -> None:
    given = trainer.get("optimizer")
    name = given.get("type") if isinstance(given, dict) else given
    if not isinstance(name, str):
        return
    if (plain := SMALLER_OPTIMIZER.fullmatch(name)) and plain[1] != name:
        opened(trainer, "optimizer", "trainer")["type"] = plain[1]
        logger.warning(f"trainer.optimizer: {plain[1]} stands in for {name}, and takes more memory.")
    elif name == "schedule_free_adamw":
        optimizer = opened(trainer, "optimizer", "trainer")
        scheduler = opened(trainer, "learning_rate_scheduler", "trainer")
        optimizer["type"] = "adamw"
        trainer.setdefault("average_decay", "auto")
        own = {"decay": None, "warmup_fraction": 0, "warmup_steps": optimizer.pop("warmup_steps", 0)}
        scheduler |= own | scheduler
        logger.warning(
            f"trainer.optimizer: adamw at a constant rate, with averaged weights, stands in for {name}."
        )


def _norms(section: Any, path: str) -> None:
    """A norm's options are keys of its own section here, and stand beside it in Ludwig."""
    if not isinstance(section, dict):
        return
    for key in ("norm", "fc_norm", "conv_norm"):
        if isinstance(options := section.get(f"{key}_params"), dict):
            if options and not isinstance(section.get(key), str):
                raise ConfigError(f"{path}.{key}_params: name the {key} that they are for, beside them.")
            if section.pop(f"{key}_params"):
                section[key] = {"type": section[key]} | {
                    "eps" if own == "epsilon" else own: value for own, value in options.items()
                }
    for key in ("fc_layers", "conv_layers"):
        for at, layer in enumerate(section[key] if isinstance(section.get(key), list) else ()):
            _norms(layer, f"{path}.{key}[{at}]")


def _parts(owner: Section, feature_type: Any, path: str) -> None:
    """Replace what needs it in the sections of a feature, or of a type's `defaults`."""
    for part in ("encoder", "decoder"):
        _norms(owner.get(part), f"{path}.{part}")
    encoder, loss = (
        own.get("type") if isinstance(own := owner.get(key), dict) else own for key in ("encoder", "loss")
    )
    models = TEXT_MODELS if feature_type == "text" else IMAGE_MODELS if feature_type == "image" else {}
    if isinstance(encoder, str) and encoder in models and not find("encoder", encoder, feature_type):
        _named_model(opened(owner, "encoder", path), feature_type, f"{path}.encoder")
    section = owner.get("encoder")
    is_sparse = isinstance(section, dict) and section.get("representation") == "sparse"
    if is_sparse and feature_type == "category" and encoder in (None, "dense", "embed"):
        owner["encoder"]["type"] = owner["encoder"].pop("representation")
    if loss == "root_mean_squared_error" and not find("loss", loss):
        # The two are lowest at the same weights.
        opened(owner, "loss", path)["type"] = "mean_squared_error"
    if not isinstance(preprocessing := owner.get("preprocessing"), dict):
        return
    if feature_type == "text" and WORD_TOKENIZER.fullmatch(str(preprocessing.get("tokenizer"))):
        preprocessing["tokenizer"] = "space_punct"


def _named_model(encoder: Section, feature_type: str, path: str) -> None:
    name = encoder["type"]
    if feature_type == "text":
        own: Section = {MODEL: TEXT_MODELS[name], "reduce_output": "cls_pooled" if name in POOLED else "mean"}
    else:
        variants = IMAGE_MODELS[name]
        own = {MODEL: next(iter(variants.values())), "trainable": name != "siglip"}
        if (variant := encoder.pop("model_variant", None)) is not None:
            by_name = {str(key): model for key, model in variants.items()}
            if str(variant) not in by_name:
                raise ConfigError(
                    f"{path}.model_variant: {quote(variant)} is unknown. {suggest(variant, by_name)} "
                    f"For any other, give {MODEL}."
                )
            put(encoder, MODEL, by_name[str(variant)], f"{path}.model_variant", path)
    if encoder.get("use_pretrained", True):
        for key in [key for key in encoder if ARCHITECTURE.fullmatch(str(key))]:
            logger.warning(f"{path}.{key} has no effect on a pretrained model, here or in Ludwig.")
            del encoder[key]
    encoder |= own | encoder | {"type": "auto_transformer"}

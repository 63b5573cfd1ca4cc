"""Tiny models with random weights, saved as the hub's are. Each is made once for a process."""

import json
import tempfile
from functools import cache
from pathlib import Path

from features.types.media.samples import WORDS

LAYERS = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 16}
TEXT = LAYERS | {"vocab_size": 16, "max_position_embeddings": 34}
VISION = LAYERS | {"image_size": 16, "patch_size": 8}
HALF = {"layers": 1, "attention_heads": 2, "ffn_dim": 16}
ARCHITECTURES = {
    "bert": TEXT | {"initializer_range": 0.2},
    "roberta": TEXT,
    "gpt2": {"n_embd": 16, "n_layer": 1, "n_head": 2, "vocab_size": 16, "n_positions": 34},
    "t5": {"d_model": 16, "d_kv": 8, "d_ff": 16, "num_layers": 1, "num_heads": 2, "vocab_size": 16},
    "dinov2": VISION,
    "vit": VISION,
    "resnet": {"embedding_size": 8, "hidden_sizes": [8, 16], "depths": [1, 1]},
    "clip": {"text_config": TEXT, "vision_config": VISION, "projection_dim": 8},
    "whisper": {f"{half}_{key}": value for half in ("encoder", "decoder") for key, value in HALF.items()}
    | {
        "d_model": 16,
        "vocab_size": 16,
        "max_source_positions": 25,
        "max_target_positions": 8,
        "init_std": 0.2,
    }
    | {"pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2, "decoder_start_token_id": 1},
}
CROPPED = {"size": {"shortest_edge": 20}, "crop_size": {"height": 16, "width": 16}}
PROCESSORS = {
    "dinov2": {"image_processor_type": "BitImageProcessor"} | CROPPED,
    "clip": {"feature_extractor_type": "CLIPFeatureExtractor", "size": 16, "crop_size": 16},
    "vit": {"image_processor_type": "ViTImageProcessor", "size": 16},
    "resnet": {"image_processor_type": "ConvNextImageProcessor", "size": 16, "crop_pct": 0.8},
}


@cache
def _root():
    return tempfile.TemporaryDirectory(prefix="tiny-models-")


@cache
def tiny(kind, **changes):
    """The folder of a model of this type."""
    import torch
    import transformers
    from tokenizers import Tokenizer, models, pre_tokenizers, processors

    folder = Path(tempfile.mkdtemp(dir=_root().name))
    with torch.random.fork_rng():
        torch.manual_seed(0)
        config = transformers.AutoConfig.for_model(kind, **ARCHITECTURES[kind] | changes)
        transformers.AutoModel.from_config(config).save_pretrained(folder)
    if kind in PROCESSORS:
        (folder / "preprocessor_config.json").write_text(json.dumps(PROCESSORS[kind]))
    if kind not in PROCESSORS or kind == "clip":
        tokens = ["[UNK]", "[PAD]", "[CLS]", "[SEP]", *WORDS, *(f"level{number}" for number in range(4))]
        tokenizer = Tokenizer(models.WordLevel({token: at for at, token in enumerate(tokens)}, "[UNK]"))
        tokenizer.add_special_tokens(tokens[:4])
        tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
        tokenizer.post_processor = processors.BertProcessing(("[SEP]", 3), ("[CLS]", 2))
        tokenizer.save(str(folder / "tokenizer.json"))
    return str(folder)

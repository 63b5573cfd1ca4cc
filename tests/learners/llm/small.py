"""Tiny language models with random weights, which need no download."""

import atexit
import shutil
import tempfile
from functools import cache
from pathlib import Path

import numpy as np

import colonnade
from colonnade.errors import DataError

WORDS = "red green blue cat dog bird one two three runs sleeps sings yes no maybe".split()  # noqa: SIM905
CHAT = (
    "{% for m in messages %}<|start|>{{ m.role }}\n{{ m.content }}<|end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|start|>assistant\n{% endif %}"
)
SIZES = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 4, "initializer_range": 0.2}
LLAMA = SIZES | {"intermediate_size": 64, "num_key_value_heads": 2, "max_position_embeddings": 256}
SHAPES = {
    "llama": LLAMA | {"tie_word_embeddings": True},
    "gpt2": SIZES | {"n_positions": 256, "resid_pdrop": 0.0, "embd_pdrop": 0.0, "attn_pdrop": 0.0},
    "gemma2": LLAMA | {"head_dim": 8, "sliding_window": 6, "final_logit_softcapping": 3.0},
    "bloom": SIZES,
    "mamba": {"hidden_size": 16, "num_hidden_layers": 2, "state_size": 4, "initializer_range": 0.2},
}


def write(folder, kind="llama", chat=True, seed=0):
    """As in SmolLM2, the pad token is the end token."""
    import torch
    import transformers
    from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers

    own = Tokenizer(models.BPE())
    own.pre_tokenizer, own.decoder = pre_tokenizers.ByteLevel(add_prefix_space=False), decoders.ByteLevel()
    trainer = trainers.BpeTrainer(
        vocab_size=330,
        special_tokens=["<|end|>", "<|start|>"],
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
        show_progress=False,
    )
    own.train_from_iterator([" ".join(WORDS), "user", "assistant"] * 2, trainer)
    tokenizer = transformers.PreTrainedTokenizerFast(
        tokenizer_object=own, eos_token="<|end|>", pad_token="<|end|>", chat_template=CHAT if chat else None
    )
    ids = {"vocab_size": len(tokenizer), "eos_token_id": 0, "pad_token_id": 0, "bos_token_id": 1}
    with torch.random.fork_rng():
        torch.manual_seed(seed)
        settings = transformers.AutoConfig.for_model(kind, **SHAPES[kind], **ids)
        model = transformers.AutoModelForCausalLM.from_config(settings)
        # So that answers end, and at different lengths.
        torch.nn.init.normal_(model.get_output_embeddings().weight[0], std=0.8)
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return str(folder)


@cache
def base(kind="llama", chat=True):
    folder = Path(tempfile.mkdtemp(prefix="tiny-llm-"))
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    return write(folder, kind, chat)


def plain(folder):
    """The model and tokenizer, as transformers loads them."""
    import transformers

    kinds = transformers.AutoModelForCausalLM, transformers.AutoTokenizer
    return tuple(kind.from_pretrained(folder) for kind in kinds)


def chat_ids(tokenizer, text):
    turns = [{"role": "user", "content": text}]
    return tokenizer(
        tokenizer.apply_chat_template(turns, tokenize=False, add_generation_prompt=True)
    ).input_ids


def rows(count=24, seed=0):
    draw = np.random.default_rng(seed)
    questions = [" ".join(draw.choice(WORDS, draw.integers(1, 12))) for _ in range(count)]
    return {
        "question": questions,
        "answer": [" ".join(each.split()[: 1 + at % 3]) for at, each in enumerate(questions)],
        "label": [("cat", "cat dog", "bird one two")[at % 3] for at in range(count)],
    }


def config(output=None, **sections):
    return {
        "model_type": "llm",
        "base_model": sections.pop("base_model", None) or base(),
        "input_features": [{"name": "question", "type": "text"}],
        "output_features": [{"name": "answer", "type": "text"} | (output or {})],
        **({} if output and output.get("type", "text") != "text" else {"generation": {"max_new_tokens": 6}}),
    } | sections


def trained(data=None, output=None, train=None, workers=1, **sections):
    model = colonnade.Model(config(output, **sections), workers=workers, threads=1, progress=False)
    model.statistics = model.train(data or rows(), **(train or {}))
    return model


def prompts(model, data):
    """Each row's prompt, as the tokens that the model is given."""
    from colonnade.features.reader import Reader
    from colonnade.learners.llm.tokens import to_ids
    from colonnade.tables.open import open_source

    layout, source = model.fitted.layout, open_source(data)
    reader = Reader(layout.inputs, source)
    [codes] = reader.inputs(layout, next(source.batches(reader.names))).values()
    return to_ids(codes)


def prompt_texts(model, data):
    return [model.network.prompts.tokens.text(ids, special=True) for ids in prompts(model, data)]


def assert_same_weights(one, other, within=1e-5):
    one, other = one.collect_weights(), other.collect_weights()
    assert one.keys() == other.keys() and all(np.allclose(one[key], other[key], atol=within) for key in one)


class Stop(colonnade.Callback):
    def on_train_batch_end(self, trainer, task, outputs, batch, batch_idx):
        if trainer.global_step == 7:
            raise DataError("stopped")


LORA = {"type": "lora", "r": 4, "dropout": 0.0}
SGD = {"optimizer": "sgd", "learning_rate": 0.2, "epochs": 1, "batch_size": 6, "early_stop": -1}
LABEL = {"name": "label", "type": "category"}
ALL_TRAIN = {"split": {"probabilities": [1, 0, 0]}}

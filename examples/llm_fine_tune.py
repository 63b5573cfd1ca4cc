"""Teach a small LLM a made-up mapping with LoRA: `python examples/llm_fine_tune.py [FOLDER]`.

An order for "red cats" gets the code "zorp mek". Each colour and each animal has a word of its own. The test
has only pairs that training never saw, so the model must learn the rule. Training stops by itself once the
validation rows get no better.
"""

import itertools
import logging
import random
import sys

import colonnade

COLOURS = {"red": "zorp", "green": "fen", "blue": "quil", "black": "dax", "white": "lum", "pink": "vor"}
ANIMALS = {"cats": "mek", "dogs": "tob", "birds": "rin", "fish": "sul", "horses": "gan", "mice": "pof"}
WORDINGS = ["{}", "some {}", "I want {}", "{}, please"]

CONFIG = {
    "model_type": "llm",
    "base_model": "HuggingFaceTB/SmolLM2-135M-Instruct",
    "prompt": {"template": "Order: {order}\nCode:", "chat_template": False},
    "output_features": [{"name": "code", "type": "text"}],
    "generation": {"max_new_tokens": 8},
    "adapter": {"type": "lora", "r": 8},
    "trainer": {"epochs": 20, "learning_rate": 1e-3, "validation_metric": "token_accuracy", "early_stop": 3},
}


def table(pairs: list[tuple[str, str]]) -> list[dict[str, str]]:
    return [
        {"order": wording.format(f"{colour} {animal}"), "code": f"{COLOURS[colour]} {ANIMALS[animal]}"}
        for colour, animal in pairs
        for wording in WORDINGS
    ]


def main(folder: str = "results/llm") -> None:
    logging.basicConfig(format="%(message)s")
    logging.getLogger("colonnade").setLevel(logging.INFO)
    pairs = list(itertools.product(COLOURS, ANIMALS))
    random.Random(0).shuffle(pairs)
    test, validation, training = table(pairs[:6]), table(pairs[6:10]), table(pairs[10:])
    statistics = colonnade.Model(CONFIG).train(
        training, validation_set=validation, test_set=test, output_directory=folder, overwrite=True
    )
    print(f"Stopped after {len(statistics['epochs'])} epochs: {statistics['stopped']}")
    print(f"Exact match on {len(test)} rows of unseen pairs: {statistics['test']['code']['exact_match']:.0%}")


if __name__ == "__main__":
    main(*sys.argv[1:])

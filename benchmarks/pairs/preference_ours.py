"""Colonnade's losses in the first steps of DPO, ORPO and KTO. preference_peer.py is the same on TRL.

python benchmarks/pairs/preference_ours.py
"""

import json
from pathlib import Path

import colonnade

SAVED = Path(__file__).parents[2] / "tests/learners/llm/saved"
CONFIG = {
    "model_type": "llm",
    "base_model": str(SAVED / "base"),
    "input_features": [{"name": "question", "type": "text"}],
    "output_features": [{"name": "chosen", "type": "text"}],
    "preprocessing": {"split": {"probabilities": [1, 0, 0]}},
}
STEPS = {
    "epochs": 4,
    "optimizer": "sgd",
    "learning_rate": 0.02,
    "learning_rate_scheduler": {"decay": None, "warmup_fraction": 0},
    "gradient_clipping": {"clipglobalnorm": None},
    "should_shuffle": False,
    "beta": 0.3,
}
KTO = {"type": "kto", "desirable_weight": 1.5, "undesirable_weight": 0.75}
RUNS = {
    "dpo": {"type": "dpo"},
    "ipo": {"type": "dpo", "dpo_loss_type": "ipo"},
    "orpo": {"type": "orpo"},
    "kto pairs": KTO,
    "kto labels": KTO | {"label_column": "label"},
}

if __name__ == "__main__":
    rows = json.loads((SAVED / "preferences.json").read_text())
    for name, trainer in RUNS.items():
        statistics = colonnade.Model(CONFIG | {"trainer": STEPS | trainer}, progress=False).train(rows)
        print(f"{name}: {[round(loss, 6) for loss in statistics['training']['chosen']['loss']]}")

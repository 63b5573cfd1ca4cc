"""ludwig_peer.py with Colonnade's Model. The config is the same. It needs pandas and scikit-learn."""

import json
import tempfile
import time

import yaml
from sklearn.datasets import load_breast_cancer

from colonnade import Model

CONFIG = """
input_features:
  - {name: radius, type: number, preprocessing: {outlier_strategy: fill_with_mean}}
  - {name: texture, type: number, preprocessing: {missing_value_strategy: ffill}}
  - {name: concavity, type: number}
  - {name: area, type: number, active: false}
output_features:
  - {name: benign, type: binary}
combiner: {type: concat, num_fc_layers: 2, output_size: 32, norm: ghost}
trainer:
  epochs: 30
  batch_size: 32
  learning_rate: 0.03
  optimizer: {type: adagrad}
  learning_rate_scheduler: {reduce_on_plateau: 1}
backend: {type: local}
"""

NAMES = {
    "mean radius": "radius",
    "mean texture": "texture",
    "worst concavity": "concavity",
    "mean area": "area",
}
table = load_breast_cancer(as_frame=True).frame.rename(columns=NAMES).sample(frac=1, random_state=0)
table = table.assign(benign=table.target == 1)[[*NAMES.values(), "benign"]].reset_index(drop=True)
table.loc[5::20, "texture"] = None
training, validation, test = table[:340], table[340:400], table[400:]

with tempfile.TemporaryDirectory() as folder:
    start = time.perf_counter()
    model = Model(yaml.safe_load(CONFIG))
    model.train(training_set=training, validation_set=validation, output_directory=folder)
    seconds = time.perf_counter() - start
    scores = model.evaluate(test)["benign"]

print(
    json.dumps(
        {name: round(scores[name], 4) for name in ("accuracy", "roc_auc")} | {"seconds": round(seconds, 1)}
    )
)

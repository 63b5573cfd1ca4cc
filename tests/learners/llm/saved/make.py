"""Write a tiny LLM of the current format version, with its answers: `PYTHONPATH=../../.. python make.py`.

The base, and the files of a released version, never change.
"""

import json
from pathlib import Path

from learners.llm import small

from colonnade.features.base import FORMAT_VERSION

name = f"v{FORMAT_VERSION}"
model = small.trained(
    base_model="base",
    prompt={"task": "red", "examples": [{"question": "one", "answer": "two"}]},
    adapter=small.LORA,
    trainer=small.SGD,
)
model.network.prompts.base.origin["folder"] = "base"  # Wherever the repository lies.
model.save(name)
rows = [{"question": text} for text in ("red cat", "one two three runs", None)]
expected = {"rows": rows, "predictions": model.predict(rows).to_pylist()}
Path(f"{name}.json").write_text(json.dumps(expected, indent=1) + "\n")

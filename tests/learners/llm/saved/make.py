"""How the saved model here was made, once: `PYTHONPATH=../.. python make.py`. Keep it as it is."""

import json
from pathlib import Path

from learners.llm import small

small.SHAPES["llama"] |= {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1}
model = small.trained(
    base_model=small.write("base"),
    prompt={"task": "red", "examples": [{"question": "one", "answer": "two"}]},
    adapter=small.LORA,
    trainer=small.SGD,
)
model.network.prompts.base.origin["folder"] = "base"  # Wherever the repository lies.
model.save("v1")
rows = [{"question": text} for text in ("red cat", "one two three runs", None)]
expected = {"rows": rows, "predictions": model.predict(rows).to_pylist()}
Path("expected.json").write_text(json.dumps(expected, indent=1) + "\n")

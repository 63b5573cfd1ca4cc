"""A config as reports and trackers show it."""

from collections.abc import Mapping
from typing import Any


def without_examples(config: Mapping[str, Any]) -> dict[str, Any]:
    """A copy in which an LLM's few-shot examples are only counted, since they are rows of someone's table."""
    prompt = config.get("prompt")
    if not (isinstance(prompt, Mapping) and prompt.get("examples")):
        return dict(config)
    return {**config, "prompt": {**prompt, "examples": f"{len(prompt['examples']):,}, not shown"}}

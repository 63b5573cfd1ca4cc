"""`model_type: llm`: a causal language model, prompted or fine-tuned. It is used through `Model`."""

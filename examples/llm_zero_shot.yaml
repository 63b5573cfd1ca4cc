# A classifier that needs no training rows:
#   colonnade predict --model_path examples/llm_zero_shot.yaml --dataset examples/llm_reviews.csv --output out.csv
model_type: llm
base_model: HuggingFaceTB/SmolLM2-135M-Instruct
prompt:
  template: "Review: {review}\nIs this review positive or negative? Answer in one word."
output_features:
  - name: sentiment
    type: category
    decoder:
      match: {positive: Positive, negative: Negative}

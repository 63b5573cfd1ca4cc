"""Greedy generation against transformers' `generate` over batches in file order, on prompts of mixed length.

    python benchmarks/llm.py [--rows 64] [--batch_size 16] [--max_new_tokens 24]

Both sides run the same weights in float32, on the same threads, and must write the same text.
"""

import argparse
import random

import torch
import transformers
from common import compare

import colonnade

BASE = "HuggingFaceTB/SmolLM2-135M-Instruct"
PEOPLE = ["Anna", "Ben", "Carla", "Dev", "Elif", "Femi", "Greta", "Hugo"]
DEEDS = ["bought a lamp in", "took the train to", "wrote a letter from", "lost an umbrella in"]
PLACES = ["Lisbon", "Oslo", "Nairobi", "Lima", "Hanoi", "Perth"]
QUESTIONS = ["Who is named first?", "Which city is named last?", "Sum this up.", "How many people are named?"]


def prompts(count: int) -> list[str]:
    """Stories of 1 to 16 sentences, most of them short, each with a question."""
    draw, texts = random.Random(0), []
    for _ in range(count):
        length = min(round(draw.lognormvariate(1, 0.9)) + 1, 16)
        story = [f"{draw.choice(PEOPLE)} {draw.choice(DEEDS)} {draw.choice(PLACES)}." for _ in range(length)]
        texts.append(" ".join([*story, draw.choice(QUESTIONS)]))
    return texts


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name, default in (("rows", 64), ("batch_size", 16), ("max_new_tokens", 24), ("repeats", 1)):
        parser.add_argument(f"--{name}", type=int, default=default)
    parser.add_argument("--threads", type=int, default=torch.get_num_threads())
    given = parser.parse_args()
    torch.set_num_threads(given.threads)
    texts, written = prompts(given.rows), {}
    config = {
        "model_type": "llm",
        "base_model": BASE,
        "input_features": [{"name": "prompt", "type": "text"}],
        "output_features": [{"name": "answer", "type": "text"}],
        "generation": {"max_new_tokens": given.max_new_tokens},
    }
    ours = colonnade.Model(config, device="cpu", threads=given.threads, progress=False)
    ours.train([{"prompt": "-", "answer": "-"}])
    tokenizer = transformers.AutoTokenizer.from_pretrained(BASE, padding_side="left")
    theirs = transformers.AutoModelForCausalLM.from_pretrained(BASE, dtype=torch.float32)
    for model in (theirs, ours.network.model):  # The first call pages the weights in.
        model(torch.tensor([[1]]))

    def predict() -> None:
        table = ours.predict({"prompt": texts}, batch_size=given.batch_size)
        written["ours"], written["lengths"] = (
            table[f"answer_{key}"].to_pylist() for key in ("predictions", "prompt_tokens")
        )

    def generate() -> None:
        written["theirs"] = []
        for start in range(0, len(texts), given.batch_size):
            chats = [[{"role": "user", "content": text}] for text in texts[start : start + given.batch_size]]
            batch = tokenizer.apply_chat_template(
                chats, add_generation_prompt=True, padding=True, return_tensors="pt", return_dict=True
            )
            ids = theirs.generate(**batch, max_new_tokens=given.max_new_tokens, do_sample=False)
            new = tokenizer.batch_decode(ids[:, batch["input_ids"].shape[1] :], skip_special_tokens=True)
            written["theirs"] += [text.strip() for text in new]

    jobs = {"transformers' generate": generate, "Colonnade": predict}
    compare(f"{given.rows} prompts, on {given.threads} threads", "1.3 or more", given.repeats, jobs)
    same = sum(one == other for one, other in zip(written["ours"], written["theirs"], strict=True))
    lengths = written["lengths"]
    print(f"Prompts of {min(lengths)} to {max(lengths)} tokens. The same text in {same} rows.")
    if same < given.rows:
        raise SystemExit("The texts differ.")


if __name__ == "__main__":
    main()

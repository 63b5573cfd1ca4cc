"""The `llm` model type."""

import logging
from collections.abc import Mapping
from itertools import chain
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal

import numpy as np
import torch
from pydantic import Field
from torch import Tensor

from colonnade.config.config import Config
from colonnade.errors import ConfigError, quote
from colonnade.features.layout import JOINT, Layout
from colonnade.learners.llm import adapters, sections
from colonnade.learners.llm.features import Response
from colonnade.learners.llm.forward import Rows, Runner
from colonnade.learners.llm.generation import AnswerWriter
from colonnade.learners.llm.labels import likelihoods
from colonnade.learners.llm.options import Adapter, GenerationOptions, Prompt, Quantization
from colonnade.learners.llm.prompts import Prompts
from colonnade.learners.llm.scores import FORCED, TextScores
from colonnade.learners.llm.tokens import to_codes, to_ids
from colonnade.learners.neural.batch import TableBatch
from colonnade.learners.neural.model_type import ModelType
from colonnade.predict.scores import Scores, log_key
from colonnade.registry import register_model_type
from colonnade.tables.ragged import Ragged

logger = logging.getLogger("colonnade")

EPOCH_SAMPLES = 2
ROW_TOKENS = 32  # A guess, for the number of threads.


@register_model_type("llm")
class LanguageModel(ModelType):
    """A causal language model from the Hugging Face hub or a folder, prompted or fine-tuned."""

    _sections: ClassVar[Any] = sections

    def __init__(
        self,
        config: Config,
        layout: Layout,
        base_model: Annotated[str, Field(min_length=1, description="A name on the hub, or a folder.")],
        base_model_revision: Annotated[str | None, Field(description="A branch, tag or commit.")] = None,
        prompt: Prompt = Prompt(),  # noqa: B008
        generation: GenerationOptions = GenerationOptions(),  # noqa: B008
        adapter: Adapter | str | None = None,
        quantization: Quantization | None = None,
        dtype: Literal["float32", "bfloat16"] = "float32",
        trust_remote_code: bool = False,
    ) -> None:
        super().__init__(config, layout)
        assert isinstance(layout.joint, Prompts)
        self.prompts, self.output = layout.joint, layout.outputs[0]
        self.prompts.room  # noqa: B018 - a prompt that can't fit is refused before the weights are read
        own = config.model_options["adapter"]
        self.model = self.prompts.base.load().requires_grad_(self._learns() and not own)
        # Beam search would fill in what we leave unset from the model's own settings.
        self.model.generation_config = type(self.prompts.base.generation_config)()
        base = list(chain(self.model.parameters(), self.model.buffers()))
        # In a list, so that torch doesn't register the same weights a second time under it.
        self.tuner = [adapters.attach(self.model, own)] if own else []
        frozen = {id(each) for each in base if not each.requires_grad} if own or not self._learns() else set()
        tensors = chain(self.named_parameters(), self.named_buffers())
        stored = super().state_dict().keys() | dict(self.named_parameters())
        self.own_names = [name for name, each in tensors if name in stored and id(each) not in frozen]
        if recomputes := getattr(config.trainer, "enable_gradient_checkpointing", False) and self._learns():
            _recompute(self.model)
        self.runner = Runner(self.model, recomputes)
        self.generator = AnswerWriter(self.runner, self.prompts) if self.output.stepwise else None

    def state_dict(self, *_: Any, **__: Any) -> dict[str, Tensor]:  # type: ignore[override]
        """Return the weights to save: without the base's frozen ones, and with tied ones once."""
        tensors = dict(chain(self.named_parameters(), self.named_buffers()))
        return {name: tensors[name].detach() for name in self.own_names}

    def load_state_dict(self, state: Mapping[str, Tensor], *_: Any, **__: Any) -> None:  # type: ignore[override]
        """Load the weights that `state_dict` gave, and raise if their names or shapes don't fit the base."""
        own = self.state_dict()
        for name in own.keys() ^ state.keys() or [key for key in own if own[key].shape != state[key].shape]:
            raise RuntimeError(f"its weight {name} doesn't fit the base model")
        for name, tensor in own.items():
            tensor.copy_(state[name])

    @classmethod
    def _needs_validation(cls, config: Config) -> bool:
        return sections.fine_tunes(config) or bool(config.output_features[0].calibration)

    def _learns(self) -> bool:
        return self.prompts.fine_tunes

    def _row_work(self) -> int:
        return ROW_TOKENS * sum(weight.numel() for weight in self.parameters())

    def _prompts(self, batch: TableBatch) -> list[list[int]]:
        return to_ids(batch.inputs[JOINT][:, 0])

    def _answers(self, batch: TableBatch, prompts: Rows) -> list[list[int]]:
        """The tokens that the loss covers."""
        targets = batch.targets[self.output.name]
        if self.generator is None:
            return [self.prompts.labels[int(label)] for label in targets.tolist()]
        pairs = zip(prompts, to_ids(targets), strict=True)
        return [answer[: self.prompts.answer_room(len(prompt))] for prompt, answer in pairs]

    def training_step(self, batch: TableBatch, batch_idx: int) -> Mapping[str, Any] | None:
        prompts, name = self._prompts(batch), self.output.name
        answers = self._answers(batch, prompts)
        counts = np.array([len(answer) for answer in answers])
        if not (weight := float(counts.sum() if batch.weights is None else counts @ batch.weights)):
            return None
        logs, _ = self.runner.forced(prompts, answers)
        shares = batch.shares[name].repeat_interleave(torch.from_numpy(counts).to(logs.device))
        mean = -(logs * shares).sum() / weight
        total = mean * self.output.output.loss["weight"]
        self.log(log_key(name, "loss"), mean.item(), rows=weight)
        for key in ("loss", log_key(self.config.total_name, "loss")):
            self.log(key, total.item(), rows=weight)
        return {"loss": total, "weight": weight}

    def predict_step(self, batch: TableBatch, batch_idx: int) -> dict[str, Tensor]:
        raise ConfigError("collect_activations is not for the model type 'llm'. Use a pretrained encoder.")

    def batch_logits(self, batch: TableBatch, batch_idx: int = 0) -> dict[str, Any]:
        prompts, name = self._prompts(batch), self.output.name
        if self.generator is None:
            return {name: self._label_logits(prompts)}
        forced = self._forced(prompts, self._answers(batch, prompts)) if name in batch.targets else {}
        # Generating takes many times as long, so an epoch does without unless it is judged by the text.
        writes = self._stage is None or self.config.trainer.validation_metric not in ("loss", *FORCED)
        written = self.generator.write(prompts) if writes else []
        ids, logs = ([getattr(own, key) for own in written] or [[]] * len(prompts) for key in ("ids", "logs"))
        codes = to_codes(ids)
        response = Response(
            codes,
            codes.with_values(np.array(list(chain(*logs)), np.float32)),
            np.array([sum(own) for own in logs], np.float32),
            prompt_tokens=np.array([len(prompt) for prompt in prompts], np.int64),
            texts=np.array([self.generator.text(own) for own in written], object) if writes else None,
            unfinished=np.array([not own.finished for own in written]) if writes else None,
            **forced,
        )
        return {name: response}

    def _label_logits(self, prompts: Rows) -> Any:
        logs = likelihoods(self.runner, prompts, self.prompts.labels).cpu().numpy()
        return logs[:, 1:] - logs[:, :1] if self.output.type == "binary" else logs

    def _forced(self, prompts: Rows, answers: Rows) -> dict[str, Any]:
        logs, likeliest = (each.cpu().numpy() for each in self.runner.scored(prompts, answers))
        own = Ragged.of_lengths(logs, [len(answer) for answer in answers])
        losses = -np.bincount(own.owners, logs, len(own)) / np.maximum(own.lengths, 1)
        return {"likelihoods": own, "losses": losses, "forced": own.with_values(likeliest + 1)}

    def scores(self, overall: bool = False) -> list[Scores]:
        return (
            super().scores(overall)
            if self.generator is None
            else [TextScores(self.output, self.row_losses, overall)]
        )

    def validation_step(self, batch: TableBatch, batch_idx: int) -> None:
        super().validation_step(batch, batch_idx)
        if batch_idx == 0 and self.trainer.settings.progress:
            for sample in self._samples(batch, EPOCH_SAMPLES):
                shown = ", ".join(f"{key} {quote(text, 80)}" for key, text in sample.items())
                logger.info(f"Epoch {self.current_epoch + 1}: {shown}")

    def _samples(self, batch: TableBatch, count: int) -> list[dict[str, str]]:
        """Return a few rows' input, target and output. They are the user's data, so only log them."""
        prompts, truth = self._prompts(batch)[:count], batch.truths[self.output.name][:count]
        if self.generator is None:
            labels = [*getattr(self.output, "classes", ()), "(not a label)"]
            chosen = self.output.answer(self._label_logits(prompts)).predictions
            targets, outputs = ([labels[at] for at in own] for own in (truth, chosen))
        else:
            targets = [self.prompts.spelled(ids[:-1]) for ids in to_ids(truth)]
            outputs = [self.generator.text(answer) for answer in self.generator.write(prompts)]
        rows = zip(map(self.prompts.shown, prompts), targets, outputs, strict=True)
        return [dict(zip(("input", "target", "output"), row, strict=True)) for row in rows]

    def _write_pretrained(self, folder: Path, prompts: Tensor | None) -> dict[str, Any]:
        """Write the merged model and return its check, for `export`, which can't import this package."""
        from colonnade.learners.llm.merging import write_merged

        return write_merged(self, folder, prompts)


def _recompute(model: Any) -> None:
    enable = getattr(model, "activation_checkpointing_enable", None) or model.gradient_checkpointing_enable
    try:
        enable({"use_reentrant": False})
    except ValueError as error:
        raise ConfigError(f"trainer.enable_gradient_checkpointing: {error} Remove the key.") from None

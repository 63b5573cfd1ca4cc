"""The `llm` model type."""

import logging
import math
import warnings
from collections.abc import Mapping
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal, cast

import numpy as np
import torch
from pydantic import Field
from torch import Tensor

from colonnade.config.config import Config
from colonnade.errors import ConfigError, quote
from colonnade.features.layout import JOINT, Layout
from colonnade.learners.llm import adalora, sections, starts, tuner
from colonnade.learners.llm.adapters import merges_into_base
from colonnade.learners.llm.features import Response
from colonnade.learners.llm.forward import Rows, Runner
from colonnade.learners.llm.generation import AnswerWriter
from colonnade.learners.llm.labels import likelihoods
from colonnade.learners.llm.matching import Matcher, has_patterns
from colonnade.learners.llm.options import (
    Adapter,
    GenerationOptions,
    ModelParameters,
    NamedAdapters,
    Prompt,
    Quantization,
)
from colonnade.learners.llm.preference import Judged, Preference
from colonnade.learners.llm.prompts import Prompts
from colonnade.learners.llm.scores import FORCED, PREFERENCE, TextScores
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
        adapters: NamedAdapters | None = None,
        quantization: Quantization | None = None,
        model_parameters: ModelParameters | None = None,
        dtype: Literal["float32", "bfloat16"] = "float32",
        trust_remote_code: bool = False,
        is_multimodal: Annotated[bool, Field(description="Refused if true: a prompt is text.")] = False,
    ) -> None:
        super().__init__(config, layout)
        assert isinstance(layout.joint, Prompts)
        self.prompts, self.output = layout.joint, layout.outputs[0]
        self.prompts.room  # noqa: B018 - a prompt that can't fit is refused before the weights are read
        self.matcher, self.preference = None, cast(Preference | None, None)
        if has_patterns(self.output.output.decoder):
            shown = config.model_options["prompt"]
            is_taught = bool(self._learns() or shown["examples"] or shown["retrieval"])
            self.matcher = Matcher(self.output, self.prompts.wording, is_taught)
        self._load()
        self._connect()
        if not self._learns():
            self._after_fit()

    def _load(self) -> None:
        """Load the base, give it the adapter, and note which weights a saved model must hold."""
        adapts = self.config.model_options["adapter"] and not self.prompts.is_merged
        owns_all = (self._learns() and not adapts) or self.prompts.is_merged
        self.model = self.prompts.base.load().requires_grad_(owns_all)
        # Beam search would fill in what we leave unset from the model's own settings.
        self.model.generation_config = type(self.prompts.base.generation_config)()
        base = list(chain(self.model.parameters(), self.model.buffers()))
        # In a list, so that torch doesn't register the same weights a second time under it.
        self.tuner = [tuner.attach(self.model, self.prompts, self.layout.architectures)] if adapts else []
        if self.prompts.virtual_tokens:
            self.prompt_encoder = self.tuner[0].prompt_encoder
        self._own(set() if owns_all else {id(each) for each in base if not each.requires_grad})
        if not self._learns():
            self.requires_grad_(False)

    def _own(self, frozen: set[int]) -> None:
        tensors = chain(self.named_parameters(), self.named_buffers())
        stored = super().state_dict().keys() | dict(self.named_parameters())
        self.own_names = [name for name, each in tensors if name in stored and id(each) not in frozen]

    def _connect(self) -> None:
        """Make the parts that call the model."""
        options, trains = self.config.model_options, self._learns() and not self.prompts.is_merged
        if recomputes := trains and getattr(self.config.trainer, "enable_gradient_checkpointing", False):
            _recompute(self.model)
        if noise := trains and (options["model_parameters"] or {}).get("neftune_noise_alpha"):
            self.model.get_input_embeddings().register_forward_hook(partial(_add_noise, noise))
        learned = self.tuner[0] if self.prompts.virtual_tokens else None
        self.runner = Runner(self.model, bool(recomputes or noise), learned)
        if self.runner.has_prefix and not self.runner.is_plain:
            raise ConfigError(
                "adapter.type: prefix_tuning needs full attention in every layer. Use p_tuning."
            )
        writes = self.output.stepwise or self.matcher
        self.generator = AnswerWriter(self.runner, self.prompts) if writes else None

    def _after_fit(self) -> None:
        """Let go of the reference weights, and merge the adapter into the base if the config asks for it."""
        self.preference = None
        if self.tuner and merges_into_base(self.config.model_options["adapter"]):
            with warnings.catch_warnings(action="ignore"):
                self.tuner.pop().merge_and_unload()
            self.prompts.is_merged = True
            self._own(set())
            self._connect()

    def configure_optimizers(self) -> Any:
        # This is after a warm start's weights are in place, and before those of a checkpoint are.
        if self.layout.extras:
            self.preference = Preference(self, self.runner, self.prompts)
        given = super().configure_optimizers()
        if self._prunes:
            optimizers = given[0] if isinstance(given, tuple) else given
            optimizers.append(adalora.RankPruner(self.tuner[0], self.trainer.estimated_stepping_batches or 1))
        return given

    @property
    def _prunes(self) -> bool:
        return bool(self.tuner) and self.config.model_options["adapter"]["type"] == "adalora"

    def state_dict(self, *_: Any, **__: Any) -> dict[str, Tensor]:  # type: ignore[override]
        """Return the weights to save: without the base's frozen ones, and with tied ones once."""
        tensors = dict(chain(self.named_parameters(), self.named_buffers()))
        return {name: tensors[name].detach() for name in self.own_names}

    def load_state_dict(self, state: Mapping[str, Tensor], *_: Any, **__: Any) -> None:  # type: ignore[override]
        """Load the weights that `state_dict` gave, and raise if their names or shapes don't fit the base."""
        own = self.state_dict()
        for name in own.keys() ^ state.keys() or [key for key in own if own[key].shape != state[key].shape]:
            raise RuntimeError(f"its weight {name} doesn't fit the base model")
        with starts.without_starts(self.model):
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
        if not self.output.stepwise:
            return [self.prompts.labels[int(label)] for label in targets.tolist()]
        return self._within_room(prompts, targets)

    def _within_room(self, prompts: Rows, targets: Tensor) -> list[list[int]]:
        pairs = zip(prompts, to_ids(targets), strict=True)
        return [answer[: self.prompts.answer_room(len(prompt))] for prompt, answer in pairs]

    def _judged(self, batch: TableBatch, prompts: Rows, answers: Rows) -> tuple[list[int], Judged | None]:
        """Return the positions of the rows that state a preference, and their losses if there are any."""
        assert self.preference
        [extra] = self.layout.extras
        given = batch.targets[extra.name]
        others = self._within_room(prompts, given) if extra.stepwise else None
        states = given.isfinite().tolist() if others is None else others
        if not (rows := [at for at, answer in enumerate(answers) if answer and states[at]]):
            return rows, None
        prompts, answers = [prompts[at] for at in rows], [answers[at] for at in rows]
        if others is None:
            return rows, self.preference.of_labels(prompts, answers, given[rows] > 0, len(rows))
        return rows, self.preference.of_pairs(prompts, answers, [others[at] for at in rows])

    def _mean_loss(self, batch: TableBatch) -> tuple[Tensor, float] | None:
        """Return the batch's loss and what it counts for: its tokens or, in preference tuning, its rows."""
        prompts, shares = self._prompts(batch), batch.shares[self.output.name]
        answers = self._answers(batch, prompts)
        if self.preference:
            rows, judged = self._judged(batch, prompts, answers)
            if judged is None:
                return None
            own, weight = shares[rows], float(shares[rows].sum())
            for key, values in zip(PREFERENCE, (judged.margins > 0, judged.margins), strict=True):
                self.log(log_key(self.output.name, key), float((values * own).sum()) / weight, rows=weight)
            return (judged.losses * own).sum() / weight, weight
        counts = np.array([len(answer) for answer in answers])
        if not (weight := float(counts.sum() if batch.weights is None else counts @ batch.weights)):
            return None
        logs, _ = self.runner.forced(prompts, answers)
        return -(
            logs * shares.repeat_interleave(torch.from_numpy(counts).to(logs.device))
        ).sum() / weight, weight

    def training_step(self, batch: TableBatch, batch_idx: int) -> Mapping[str, Any] | None:
        if (found := self._mean_loss(batch)) is None:
            return None
        mean, weight = found
        total = mean * self.output.output.loss["weight"]
        self.log(log_key(self.output.name, "loss"), mean.item(), rows=weight)
        for key in ("loss", log_key(self.config.total_name, "loss")):
            self.log(key, total.item(), rows=weight)
        if self._prunes:
            penalty = adalora.orthogonality_penalty(self.tuner[0])
            self.log(log_key(self.config.total_name, "added_loss"), penalty.item(), rows=weight)
            total = total + penalty
        return {"loss": total, "weight": weight}

    def predict_step(self, batch: TableBatch, batch_idx: int) -> dict[str, Tensor]:
        raise ConfigError("collect_activations is not for the model type 'llm'. Use a pretrained encoder.")

    def batch_logits(self, batch: TableBatch, batch_idx: int = 0) -> dict[str, Any]:
        prompts, name = self._prompts(batch), self.output.name
        if self.generator is None or not self.output.stepwise:
            return {name: self._label_logits(prompts)}
        forced = self._forced(prompts, self._answers(batch, prompts)) if name in batch.targets else {}
        if self.preference and self.layout.extras[0].name in batch.targets:
            found = np.full((2, len(prompts)), np.nan)
            rows, judged = self._judged(batch, prompts, self._answers(batch, prompts))
            found[:, rows] = torch.stack(judged).cpu().numpy() if judged else 0
            forced |= {"preference_losses": found[0], "margins": found[1]}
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
        logs = np.full((len(prompts), len(self.prompts.labels)), np.nan, np.float32)
        if self.matcher and self.generator:
            logs = self.matcher.logs([self.generator.text(own) for own in self.generator.write(prompts)])
        if rows := np.flatnonzero(np.isnan(logs[:, 0])).tolist():
            logs[rows] = (
                likelihoods(self.runner, [prompts[at] for at in rows], self.prompts.labels).cpu().numpy()
            )
        return logs[:, 1:] - logs[:, :1] if self.output.type == "binary" else logs

    def _forced(self, prompts: Rows, answers: Rows) -> dict[str, Any]:
        logs, likeliest = (each.cpu().numpy() for each in self.runner.scored(prompts, answers))
        own = Ragged.of_lengths(logs, [len(answer) for answer in answers])
        losses = -np.bincount(own.owners, logs, len(own)) / np.maximum(own.lengths, 1)
        return {"likelihoods": own, "losses": losses, "forced": own.with_values(likeliest + 1)}

    def scores(self, overall: bool = False) -> list[Scores]:
        return (
            [TextScores(self.output, self.row_losses, overall)]
            if self.output.stepwise
            else super().scores(overall)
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
        if self.generator is None or not self.output.stepwise:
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


def _add_noise(alpha: float, embeddings: torch.nn.Module, _: Any, steps: Tensor) -> Tensor | None:
    """Add NEFTune's uniform noise to the embeddings of a batch that trains."""
    if not embeddings.training:
        return None
    bound = alpha / math.sqrt(steps.shape[1] * steps.shape[2])
    return steps + torch.empty_like(steps).uniform_(-bound, bound)


def _recompute(model: Any) -> None:
    enable = getattr(model, "activation_checkpointing_enable", None) or model.gradient_checkpointing_enable
    try:
        enable({"use_reentrant": False})
    except ValueError as error:
        raise ConfigError(f"trainer.enable_gradient_checkpointing: {error} Remove the key.") from None

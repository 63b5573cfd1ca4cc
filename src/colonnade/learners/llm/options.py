"""The config's sections for an LLM."""

from typing import Any, Literal

from pydantic import ConfigDict, Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt

from colonnade.config.preprocessing import Preprocessing
from colonnade.config.trainer import Fraction, TrainerConfig
from colonnade.config.validation import Section

Cell = str | bool | int | float


class Retrieval(Section):
    """How each row's few-shot examples are picked from the training rows."""

    type: Literal["random", "semantic"] | None = None
    k: NonNegativeInt = Field(default=0, description="The number of examples. Default: 1.")
    model_name: str | None = Field(default=None, min_length=1, description="The model that embeds the rows.")
    index_name: str | None = Field(default=None, description="Refused: the saved model holds the index.")


class Prompt(Section):
    """How a row becomes a prompt."""

    template: str | None = Field(default=None, description="Text with {column} where a cell goes.")
    task: str | None = Field(default=None, description="An instruction, before the first row or example.")
    system: str | None = Field(default=None, description="The system message.")
    examples: list[dict[str, Cell | None]] = Field(default=[], description="Rows with their answers.")
    retrieval: Retrieval | None = None
    chat_template: bool | Literal["auto"] = Field(
        default="auto", description="auto: if the model has one, and the template has no special token."
    )


class GenerationOptions(Section):
    """How a text output is generated. The keys mean what they do in transformers."""

    max_new_tokens: PositiveInt = 128
    min_new_tokens: NonNegativeInt | None = None
    stop_strings: list[str] | str = Field(default=[], description="The answer ends before any of these.")
    do_sample: bool | None = Field(default=None, description="Default: if a key of sampling is set.")
    temperature: NonNegativeFloat | None = None
    top_k: NonNegativeInt | None = None
    top_p: float | None = Field(default=None, gt=0, le=1)
    min_p: Fraction | None = None
    typical_p: float | None = Field(default=None, gt=0, le=1)
    seed: NonNegativeInt = Field(default=0, description="With the prompt, it decides a row's sample.")
    num_beams: PositiveInt = 1
    length_penalty: float = Field(default=1.0, description="For beams.")
    early_stopping: bool | Literal["never"] = Field(default=False, description="For beams.")
    repetition_penalty: PositiveFloat = 1.0
    no_repeat_ngram_size: NonNegativeInt = 0


class RopeScaling(Section):
    """Stretches the rotary positions, so that the model reads `factor` times as many tokens."""

    rope_type: Literal["linear", "dynamic"] | None = None
    type: Literal["linear", "dynamic"] | None = Field(default=None, description="The old name of rope_type.")
    factor: float | None = Field(default=None, gt=1)


class ModelParameters(Section):
    """Changes to the base model."""

    rope_scaling: RopeScaling | None = None
    neftune_noise_alpha: NonNegativeFloat | None = Field(
        default=None, description="NEFTune's noise on the embeddings, in training."
    )


class Postprocessor(Section):
    """What becomes of the adapter when training ends."""

    merge_adapter_into_base_model: bool = False
    progressbar: bool = False


class Merge(Section):
    """How several trained LoRA adapters become one. The keys mean what they do in peft."""

    weights: list[float] | None = Field(default=None, description="One for each adapter. Default: all 1.")
    combination_type: Literal[
        "linear", "cat", "svd", "ties", "dare_linear", "dare_ties", "magnitude_prune"
    ] = "linear"
    density: float = Field(
        default=0.5, gt=0, le=1, description="The share that is kept, where any is pruned."
    )


class Eva(Section):
    """The options of `init_lora_weights: eva`, which mean what they do in peft."""

    rho: float = Field(default=2.0, ge=1)
    tau: float = Field(default=0.99, ge=0, lt=1)
    use_label_mask: bool = True
    label_mask_value: int = Field(default=-100, lt=0)
    whiten: bool = False
    adjust_scaling_factors: bool = True


class Loftq(Section):
    """The options of `init_lora_weights: loftq`, which mean what they do in peft."""

    loftq_bits: Literal[4, 8] = 4
    loftq_iter: PositiveInt = 1


class Adapter(Section):
    """A peft adapter to fine-tune. Further keys are the options of peft's config for the type."""

    model_config = ConfigDict(extra="allow")

    type: str = "lora"
    r: PositiveInt | None = None
    alpha: PositiveFloat | None = None
    dropout: Fraction | None = None
    target_modules: list[str] | str | None = Field(default=None, description="Default: every linear layer.")
    pretrained_adapter_weights: str | list[str] | None = Field(
        default=None, min_length=1, description="A trained adapter to start from, or several to merge."
    )
    merge: Merge | None = None
    postprocessor: Postprocessor | None = None
    loraplus_lr_ratio: PositiveFloat | None = Field(default=None, description="The rate of B over that of A.")


class NamedMerge(Merge):
    """A merge of named adapters, in Ludwig's spelling."""

    name: str = "merged"
    sources: list[str] = Field(min_length=2)


class NamedAdapters(Section):
    """Several adapters by name, of which one is used, in Ludwig's spelling."""

    adapters: dict[str, Adapter] = Field(min_length=1)
    active: str | None = Field(default=None, description="Default: the first.")
    merge: NamedMerge | None = None


class Quantization(Section):
    """How bitsandbytes quantizes the base model's weights as they are loaded."""

    bits: Literal[4, 8] = 4
    llm_int8_threshold: NonNegativeFloat = 6.0
    llm_int8_has_fp16_weight: Literal[False] = False
    bnb_4bit_compute_dtype: Literal["float32", "float16", "bfloat16"] | None = None
    bnb_4bit_use_double_quant: bool = True
    bnb_4bit_quant_type: Literal["nf4", "fp4"] = "nf4"


class LlmTrainerConfig(TrainerConfig):
    """An LLM's `trainer`: the usual keys, and whether to fine-tune at all."""

    type: Literal["none", "finetune", "dpo", "orpo", "kto"] | None = Field(
        default=None, description="Default: finetune with an adapter or a key of training, else none."
    )
    enable_gradient_checkpointing: bool = Field(default=False, description="Less memory, and more time.")
    beta: PositiveFloat | None = Field(default=None, description="Of dpo, orpo and kto. Default: 0.1.")
    rejected_column: str | None = Field(default=None, min_length=1, description="Default: rejected.")
    label_column: str | None = Field(
        default=None, min_length=1, description="For kto without pairs: whether each answer is a good one."
    )
    dpo_loss_type: Literal["sigmoid", "ipo"] | None = None
    dpo_label_smoothing: float | None = Field(default=None, ge=0, le=0.5)
    desirable_weight: PositiveFloat | None = Field(default=None, description="For kto. Default: 1.")
    undesirable_weight: PositiveFloat | None = Field(default=None, description="For kto. Default: 1.")


class Rows(Preprocessing):
    """An LLM's top-level `preprocessing`: the usual keys, and the limit on a row's tokens."""

    global_max_sequence_length: int | None = Field(
        default=None, ge=2, description="Tokens of a prompt and its answer. Default: the model's limit."
    )


class LlmPreprocessing(Section):
    """A column's `preprocessing`."""

    missing_value_strategy: Literal["auto", "fill_with_const", "drop_row"] = "auto"
    fill_value: Cell | None = None
    lowercase: bool = False
    max_sequence_length: PositiveInt | None = Field(default=None, description="Tokens of a cell.")


class PassthroughOptions(Section):
    """The only `encoder` of an LLM's input, which puts the cell into the prompt as text."""

    type: Literal["passthrough"] = "passthrough"


class Input(Section):
    """A column that goes into the prompt."""

    name: str = Field(min_length=1)
    type: Literal["text", "number", "category", "binary", "date", "sequence", "set", "bag"] = "text"
    column: str | None = None
    preprocessing: LlmPreprocessing | None = None
    encoder: PassthroughOptions | Literal["passthrough"] | None = None
    tied: None = None


class Writer(Section):
    """A text output's `decoder`."""

    type: Literal["generator", "text_extractor", "text_parser"] = "generator"
    regex: str | None = Field(default=None, min_length=1, description="The whole answer matches this.")
    json_schema: dict[str, Any] | None = Field(default=None, description="The answer is JSON that fits this.")


class Match(Section):
    """The words that stand for a label, or a pattern that finds it in generated text."""

    type: Literal["contains", "regex"] = "contains"
    value: str = Field(min_length=1)


class Chooser(Section):
    """A category or binary output's `decoder`."""

    type: Literal["category_extractor", "category_parser", "classifier"] = "category_extractor"
    labels: list[Cell] | None = Field(default=None, description="Default: those of the training rows.")
    match: dict[Any, Match | str] = Field(default={}, description="By label, the words that stand for it.")
    fallback_label: Cell | None = Field(default=None, description="For a text in which no pattern is found.")

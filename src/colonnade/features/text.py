"""The `text` type."""

from functools import partial
from typing import Annotated, Literal

from pydantic import Field

from colonnade.data.cells.tokens import Tokenizer, tokenize
from colonnade.features.ngrams import Ngrams
from colonnade.features.sequence import Limit, MostCommon, Sequence, Strategy
from colonnade.features.token_codes import Vocabulary
from colonnade.registry import register_feature_type


@register_feature_type("text")
class Text(Sequence):
    """Writing, in any script. Encodes as a sequence does, or to the codes of its n-grams."""

    input_defaults = {"encoder": "ngrams"}  # noqa: RUF012

    def __init__(
        self,
        missing_value_strategy: Strategy = "auto",
        fill_value: str | None = None,
        tokenizer: Tokenizer | Literal["hf_tokenizer"] = "space_punct",
        lowercase: bool = True,
        max_sequence_length: Limit = 256,
        most_common: MostCommon = 20_000,
        ngrams: Annotated[bool, Field(description="Encode the set of word and character n-grams.")] = False,
        pretrained_model_name_or_path: Annotated[str | None, Field(description="For hf_tokenizer.")] = None,
    ) -> None:
        super().__init__(missing_value_strategy, fill_value)
        if tokenizer == "hf_tokenizer":
            from colonnade.features.pretrained_tokenizer import PretrainedTokenizer

            if ngrams or not pretrained_model_name_or_path:
                raise ValueError("hf_tokenizer needs a pretrained_model_name_or_path, and gives no ngrams.")
            self.coder = PretrainedTokenizer(pretrained_model_name_or_path, max_sequence_length, lowercase)
            return
        if pretrained_model_name_or_path:
            raise ValueError("pretrained_model_name_or_path is for the tokenizer hf_tokenizer.")
        self.split = partial(tokenize, tokenizer=tokenizer, lowercase=lowercase, lists=False)
        self.coder = (Ngrams if ngrams else Vocabulary)(self.split, max_sequence_length, most_common)
        if ngrams:
            self.cell_bytes, self.batch_steps = 2048, 2**18

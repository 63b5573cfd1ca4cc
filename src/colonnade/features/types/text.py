"""The `text` type."""

from itertools import pairwise
from typing import Annotated, Literal

import numpy as np
import pyarrow as pa
from pydantic import Field

from colonnade.features.ngrams import Ngrams
from colonnade.features.token_codes import RESERVED, Vocabulary
from colonnade.features.types.sequence import Sequence
from colonnade.features.types.tokens import Limit, MostCommon, Strategy
from colonnade.registry import register_feature_type
from colonnade.tables import strings
from colonnade.tables.parse.tokens import SEPARATORS, Tokenizer, Tokens, tokenize
from colonnade.tables.ragged import Ragged

UNSEEN = "\N{REPLACEMENT CHARACTER}"  # Stands for a true token that training never saw.


@register_feature_type("text")
class Text(Sequence):
    """Writing, in any script. Encodes as a sequence does, or to the codes of its n-grams."""

    input_defaults = {"encoder": "ngrams"}  # noqa: RUF012
    output_defaults = Sequence.output_defaults | {"preprocessing": {"lowercase": False}}
    written_lists = False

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
        self.tokenizer, self.lowercase, self.split = tokenizer, lowercase, self._split
        self.coder = (Ngrams if ngrams else Vocabulary)(self.split, max_sequence_length, most_common)
        if ngrams:
            self.cell_bytes, self.batch_steps = 2048, 2**18

    @property
    def _keeps_spaces(self) -> bool:
        return self.is_output and self.tokenizer == "space_punct"

    def _split(self, cells: pa.Array) -> Tokens:
        if not self._keeps_spaces:
            return tokenize(cells, self.tokenizer, self.lowercase, lists=False)
        # The first piece of each word is a token that starts with a space, so that the text can be rebuilt.
        words, rows = tokenize(cells, "space", self.lowercase, lists=False)
        pieces, of_word = tokenize(words, "space_punct", lists=False)
        first = np.zeros(len(of_word.values), np.int32)
        first[of_word.offsets[:-1][of_word.lengths > 0]] = 1
        both = strings.array([space + piece for piece in pieces.to_pylist() for space in ("", " ")])
        return Tokens(both, rows.flat_map(of_word.with_values(2 * of_word.values + first)))

    def spelled(self, codes: Ragged) -> pa.Array:
        glued = self._keeps_spaces or self.tokenizer == "characters"
        join, known = ("" if glued else SEPARATORS.get(self.tokenizer, " ")).join, self.vocabulary.tokens
        tokens, ends = (
            [known[code - RESERVED] if code >= RESERVED else UNSEEN for code in codes.values.tolist()],
            codes.offsets.tolist(),
        )
        texts = [join(tokens[start:end]) for start, end in pairwise(ends)]
        return strings.array([text.lstrip(" ") for text in texts] if self._keeps_spaces else texts)

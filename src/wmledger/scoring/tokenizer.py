"""A stored tokenizer, with everything switched off that would alter or cut a text's tokens."""

from array import array
from collections.abc import Sequence

import numpy as np
import tokenizers

from wmledger.model.errors import InputError
from wmledger.scoring.kernels import Indexes, Symbols


def as_symbols(token_ids: Sequence[int]) -> Symbols:
    return np.frombuffer(array("I", token_ids), np.uint32)


class Tokenizer:
    def __init__(self, definition: bytes) -> None:
        try:
            self._inner = tokenizers.Tokenizer.from_buffer(definition)
        except ValueError:
            raise InputError("not a tokenizer: expected the tokenizer.json of a Hugging Face model") from None
        self._inner.no_truncation()
        self._inner.no_padding()
        if getattr(self._inner.model, "dropout", None):
            self._inner.model.dropout = None

    @property
    def size(self) -> int:
        return int(self._inner.get_vocab_size())

    def encode(self, texts: Sequence[str]) -> list[Symbols]:
        return [as_symbols(each.ids) for each in self._inner.encode_batch_fast(texts, add_special_tokens=False)]

    def offsets(self, text: str) -> Indexes:
        """(tokens, 2): the characters that each token covers."""
        return np.array(self._inner.encode(text, add_special_tokens=False).offsets, np.int64).reshape(-1, 2)

    def decode(self, token_ids: Sequence[int], *, special: bool = False) -> str:
        return str(self._inner.decode(token_ids, skip_special_tokens=not special))

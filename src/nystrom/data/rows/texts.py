"""Texts as rows of token ids."""

from __future__ import annotations

import json
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any

import numpy as np
import torch
from torch import Tensor

from nystrom.core.inputs import PADDING, TextFormat
from nystrom.data.rows.base import Rows, digest, take

#: No tokenizer adds more special tokens than this.
_SPECIAL_TOKENS = 8
_SAMPLED_TEXTS = 200


@lru_cache(4)
def _tokenizer(wanted: TextFormat) -> Any:
    from tokenizers import Tokenizer

    tokenizer = Tokenizer.from_str(wanted.tokenizer)
    tokenizer.no_padding()
    tokenizer.enable_truncation(wanted.length)
    return tokenizer


@lru_cache(4)
def _unknown_id(wanted: TextFormat) -> int | None:
    model = json.loads(wanted.tokenizer)["model"]
    return _tokenizer(wanted).token_to_id(model["unk_token"]) if model.get("unk_token") else model.get("unk_id")


def _encodings(texts: Sequence[str], wanted: TextFormat) -> list[Any]:
    prompted = [wanted.prompt + text for text in texts]
    return _tokenizer(wanted).encode_batch([text.lower() for text in prompted] if wanted.lowercase else prompted)


def tokenize(texts: Sequence[str], wanted: TextFormat) -> Tensor:
    """Return (n, length) token ids."""
    rows = np.full((len(texts), wanted.length), PADDING, np.float32)
    for row, encoding in zip(rows, _encodings(texts, wanted), strict=True):
        row[: len(encoding)] = encoding.ids
    return torch.from_numpy(rows)


@dataclass(frozen=True, eq=False)
class TextRows(Rows):
    """Texts, tokenized when asked for."""

    texts: Sequence[str]
    format: TextFormat

    def __len__(self) -> int:
        return len(self.texts)

    def __getitem__(self, index: Tensor) -> Tensor:
        return tokenize(take(self.texts, index), self.format)

    def subset(self, index: Tensor) -> Rows:
        return replace(self, texts=take(self.texts, index))

    def typed(self) -> Sequence[str]:
        return self.texts

    def count_cut(self) -> int:
        """Return how many texts have more tokens than a row holds."""
        # A token covers a byte at least.
        room = self.format.length - len(self.format.prompt.encode()) - _SPECIAL_TOKENS
        long = [text for text in self.texts if len(text.encode()) > room]
        return sum(bool(encoding.overflowing) for encoding in _encodings(long, self.format))

    def unknown_share(self) -> float:
        """Return about what share of the texts have most of their letters in tokens that the encoder does not know."""
        texts = self.texts[:: max(1, len(self.texts) // _SAMPLED_TEXTS)]
        unknown, count = _unknown_id(self.format), 0
        for encoding in _encodings(texts, self.format):
            sizes = np.array([end - start for start, end in encoding.offsets])
            count += 2 * sizes[np.array(encoding.ids) == unknown].sum() > max(0, sizes.sum() - len(self.format.prompt))
        return count / max(1, len(texts))

    def row_keys(self) -> list[bytes]:
        # The format is the backbone's, whose own key covers it.
        return [digest(text.encode()) for text in self.texts]

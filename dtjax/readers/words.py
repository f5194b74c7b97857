"""Columns of text, such as categories and ids."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np

from dtjax.data.fields import tidy_words

FLAG_WORDS = dict.fromkeys(["true", "t", "yes", "y"], 1) | dict.fromkeys(
    ["false", "f", "no", "n"], 0
)
MISSING_WORDS = ("", "nan", "na", "n/a", "none", "null", "<na>")


@dataclasses.dataclass(frozen=True)
class Words:
    codes: np.ndarray  # int [N], into the vocabulary; -1 for a blank
    vocabulary: np.ndarray  # text

    @property
    def shape(self) -> tuple[int, ...]:
        return self.codes.shape

    def __len__(self) -> int:
        return len(self.codes)

    def __getitem__(self, rows: Any) -> Words:
        return Words(self.codes[rows], self.vocabulary)

    @staticmethod
    def of(cells: np.ndarray) -> Words:
        if cells.dtype.kind == "f":
            text = np.strings.replace(np.strings.add(cells.astype(str), "\n"), ".0\n", "")
            cells = np.where(np.isnan(cells), "", text)
        elif cells.dtype.kind == "O":
            cells = np.where((cells != cells) | np.equal(cells, np.array(None)), "", cells)
            cells = np.array([c.decode() if isinstance(c, bytes) else str(c) for c in cells], str)
        elif cells.dtype.kind == "S":
            cells = np.strings.decode(cells)
        vocabulary, firsts, codes = np.unique(cells.astype(str), True, True)
        order = np.argsort(firsts)  # so that the first spelling of a word is the one kept
        return Words(np.argsort(order)[codes].astype(np.int32), vocabulary[order])

    @staticmethod
    def joined(chunks: Sequence[Any], any_case: bool) -> Words:
        """With one sorted vocabulary. Outer spaces never matter."""
        each = [own if isinstance(own, Words) else Words.of(own.ravel()) for own in chunks]
        spelt = np.strings.strip(np.concatenate([own.vocabulary for own in each]))
        keys = tidy_words(spelt) if any_case else spelt
        _, firsts, places = np.unique(np.append("", keys), True, True)
        tables = np.split(places[1:] - 1, np.cumsum([len(own.vocabulary) for own in each]))
        codes = [
            np.append(t, -1).astype(np.int32)[w.codes] for t, w in zip(tables, each, strict=False)
        ]
        return Words(np.concatenate(codes), spelt[firsts[1:] - 1])

    def text(self) -> np.ndarray:
        return np.asarray(np.append(self.vocabulary, "")[self.codes])

    def as_numbers(self) -> np.ndarray | None:
        """If it holds nothing but numbers, flags and blanks."""
        values = []
        for word in self.vocabulary:
            if (value := as_number(word)) is None:
                return None
            values.append(value)
        return np.asarray(np.array([*values, np.nan])[self.codes])


def as_number(word: str) -> float | None:
    plain = word.strip().lower()
    try:
        return np.nan if plain in MISSING_WORDS else float(FLAG_WORDS.get(plain, plain))
    except ValueError:
        return None

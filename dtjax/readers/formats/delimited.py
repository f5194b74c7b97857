"""Tables as people and spreadsheets save them: finds the header and, in text, the separator."""

import bz2
import csv
import gzip
import io
import itertools
import lzma
import re
import zipfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import IO, Any

from dtjax.errors import DtjaxError, first_line, require
from dtjax.readers.faults import NOT_UTF8
from dtjax.readers.formats import frames
from dtjax.readers.names import IDS, Naming
from dtjax.readers.options import Reading
from dtjax.readers.part import Part
from dtjax.runtime.team import ahead

_SEPARATORS = ",;\t| "
_HEADER_SEARCH_LINES = 100
_COMMA_NUMBER = r"\s*\S?[\d.]*,\d+(?:[eE]\S+)?\s*"
_STRETCH = 1 << 23  # characters


def _only_member(path: Path) -> IO[bytes]:
    with zipfile.ZipFile(path) as archive:
        names = [n for n in archive.namelist() if not re.search(r"(^|/)(\.|__MACOSX|$)", n)]
        if len(names) != 1:
            raise DtjaxError(f"it is an archive of {len(names)} files; unpack it first.")
        return archive.open(names[0])


COMPRESSED: dict[str, Any] = {
    ".gz": gzip.open,
    ".bz2": bz2.open,
    ".xz": lzma.open,
    ".zst": lambda path: require("pyarrow", "tables").input_stream(path, "zstd"),
    ".zip": _only_member,
}


def decompressed(path: Path) -> Any:
    return COMPRESSED.get(path.suffix.lower(), lambda path: path.open("rb"))(path)


def _text(path: Path) -> io.TextIOWrapper:
    return io.TextIOWrapper(decompressed(path), encoding="utf-8-sig")


def read(path: Path, reading: Reading) -> Iterator[Part]:
    with _text(path) as file:
        lines = [line.rstrip("\n") for line in itertools.islice(file, _HEADER_SEARCH_LINES)]
    if any("\0" in line for line in lines):
        raise DtjaxError(NOT_UTF8)
    candidates = [
        (index, separator, [cell.strip() for cell in cells if cell or separator != " "])
        for separator in _SEPARATORS
        for index, line in enumerate(lines)
        for cells in csv.reader([line[:100_000]], delimiter=separator, skipinitialspace=True)
    ]
    skip, separator, names = _header(candidates, reading.naming)
    return frames.parts(_stretches(path, skip, separator, names, reading), reading, "line")


def _blocks(path: Path, skip: int, separator: str) -> Iterator[bytes]:
    """Whole rows after the header. A quoted cell may hold line breaks."""
    # Only a quote at the start of a cell opens one, and not an inch mark.
    quoted = re.compile(rf'(?<![^{re.escape(separator)}\n]) *"(?:[^"]++|"")*+("?)')
    with _text(path) as file:
        for _ in range(skip + 1):
            file.readline()
        begun, is_open = [], False
        while text := file.read(_STRETCH):
            text += file.readline()
            begun.append(text.encode())
            if '"' in text:
                is_open = quoted.findall('"' * is_open + text)[-1:] == [""]
            if not is_open:
                yield b"".join(begun)
                begun = []
        if begun:
            yield b"".join(begun)


def _stretches(
    path: Path, skip: int, separator: str, names: list[str], reading: Reading
) -> Iterator[Any]:
    """DataFrames whose index is the line number of each row."""
    pandas, roles = require("pandas", "tables"), reading.naming.roles(names)
    ids = {name for role in IDS for name in roles.get(role, ())}
    valued = {name for own in roles.values() for name in own} - ids

    as_text, line = reading.decimal == ",", skip + 2

    def parsed(block: bytes, as_text: bool = as_text) -> tuple[bytes, Any]:
        # As numbers, 1.1 and 1.10 would be one id.
        dtype = str if as_text else {at: str for at, n in enumerate(names) if n in ids}
        # One spare column shows a row with too many cells, which pandas would cut or shift.
        return block, pandas.read_csv(
            io.BytesIO(block), sep=r"\s+" if separator == " " else separator, header=None,
            dtype=dtype, names=range(len(names) + 1), skip_blank_lines=False, low_memory=False,
            skipinitialspace=b" " in block, keep_default_na=False, na_values=[""],
        )  # fmt: skip

    def has_commas(frame: Any) -> bool:
        text = (frame[at] for at, name in enumerate(names) if name in valued)
        return any(
            c.astype("str").str.fullmatch(_COMMA_NUMBER).any()
            for c in text
            if c.dtype.kind not in "biuf"
        )

    try:
        for block, frame in ahead(parsed, _blocks(path, skip, separator)):
            # Beside decimal commas, 1.000 is a thousand.
            if reading.decimal != "," and (as_text := as_text or has_commas(frame)):
                _, frame = parsed(block, as_text=True)
            overlong = frame.pop(len(names)).notna().to_numpy()
            if overlong.any() or not isinstance(frame.index, pandas.RangeIndex):
                raise DtjaxError(
                    f"line {line + overlong.argmax()} has more cells than the header's "
                    f"{len(names)}; quote cells that contain the separator, such as decimal commas."
                )
            frame.columns, frame.index = names, frame.index + line
            line += len(frame)
            yield frame
    except pandas.errors.ParserError as error:
        cause = re.sub(r"(?<=line )\d+", lambda n: str(int(n[0]) + line - 1), first_line(error))
        raise DtjaxError(
            f"its rows do not match its header ({cause}); quote cells that contain the separator."
        ) from error


def read_workbook(path: Path, reading: Reading) -> Iterator[Part]:
    """Every sheet that has observations and actions, as if each were a file."""
    pandas, calamine = require("pandas", "excel"), require("python_calamine", "excel")
    try:
        sheets = pandas.read_excel(
            path, None, header=None, dtype=object, keep_default_na=False, na_values=[""],
            engine="calamine",
        )  # fmt: skip
    except calamine.CalamineError as error:
        raise ValueError(str(error)) from error
    tables = {}
    for title, sheet in sheets.items():
        top = sheet[:_HEADER_SEARCH_LINES].fillna("").astype("str").to_numpy()
        if top.size:
            rows = [(at, "", [cell.strip() for cell in row]) for at, row in enumerate(top)]
            skip, _, names = _header(rows, reading.naming, insists=len(sheets) == 1)
            table = sheet[skip + 1 :].infer_objects().set_axis(names, axis=1)
            tables[title] = table.set_axis(table.index + 1)
    logs = [
        t for t in tables if {"observation", "action"} <= set(reading.naming.roles(list(tables[t])))
    ]
    others = ", ".join(title for title in tables if title not in logs)
    for title in logs or list(tables)[:1]:
        for part in frames.parts(
            [tables[title]], reading, "row", f"sheet {title}" * (len(sheets) > 1)
        ):
            part.notes += (f"These sheets are not used: {others}.",) * bool(others)
            yield part


def _header(
    candidates: Sequence[tuple[int, str, list[str]]], naming: Naming, insists: bool = True
) -> tuple[int, str, list[str]]:
    """The first of the lines that names the most roles, split by the separator that does so."""

    def is_numbers(cells: list[str]) -> bool:
        return sum(bool(re.match(r"[\[(]?[+-]?[.,]?\d", cell)) for cell in cells) > len(cells) / 2

    def merit(candidate: tuple[int, str, list[str]]) -> tuple[int, bool, int]:
        _, separator, names = candidate
        return len(naming.roles(names)), separator != " ", sum(map(bool, names))

    filled = [each for each in candidates if any(each[2])]
    if not filled:
        raise DtjaxError("it is empty, so it has no episodes.")
    worded = [each for each in filled if not is_numbers(each[2]) or each[0] == filled[0][0]]
    best = max(worded, key=merit)
    if insists and is_numbers(best[2]) and not merit(best)[0]:
        raise DtjaxError("it has no header; add a first line with a name for each column.")
    return best

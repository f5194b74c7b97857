"""Parquet and JSON Lines."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from dtjax.errors import DtjaxError, first_line, require
from dtjax.readers.faults import NOT_UTF8
from dtjax.readers.formats import delimited, frames
from dtjax.readers.options import Reading
from dtjax.readers.part import Part

_STRETCH_BYTES = 1 << 26


def read_parquet(path: Path, reading: Reading) -> Iterator[Part]:
    with require("pyarrow.parquet", "tables").ParquetFile(path, pre_buffer=False) as file:
        about = file.metadata
        groups = [about.row_group(at) for at in range(about.num_row_groups)]
        cells = sum(g.column(at).num_values for g in groups for at in range(about.num_columns))
        size = max(8 * cells, sum(group.total_byte_size for group in groups), 1)
        batches = file.iter_batches(max(1, _STRETCH_BYTES * about.num_rows // size))
        yield from _parts(batches, reading, "row", 0)


def read_json_lines(path: Path, reading: Reading) -> Iterator[Part]:
    pyarrow, json = require("pyarrow", "tables"), require("pyarrow.json", "tables")
    with delimited.decompressed(path) as file:
        try:
            table = json.read_json(file, json.ReadOptions(block_size=_STRETCH_BYTES))
            table.validate(full=True)
        except pyarrow.ArrowInvalid as error:
            if "UTF8" in str(error):
                raise DtjaxError(NOT_UTF8) from error
            raise DtjaxError(
                f"it is not JSON Lines ({first_line(error)}); write one object per line in UTF-8, "
                "with one kind of value under each key, and null for NaN."
            ) from error
    yield from _parts(table.to_batches(), reading, "object", 1)


def _parts(batches: Any, reading: Reading, unit: str, first: int) -> Iterator[Part]:
    pandas, pyarrow = require("pandas", "tables"), require("pyarrow", "tables")

    def as_it_is(kind: Any) -> Any:
        return pandas.ArrowDtype(kind) if pyarrow.types.is_nested(kind) else None

    def each() -> Iterator[Any]:
        start = first
        for batch in batches:
            table = flattened(pyarrow.Table.from_batches([batch])).replace_schema_metadata()
            frame = table.to_pandas(split_blocks=True, types_mapper=as_it_is)
            frame.index = pandas.RangeIndex(start, start := start + len(frame))
            yield frame.rename(columns=lambda name: "" if name.startswith("__index_") else name)

    return frames.parts(each(), reading, unit)


def flattened(table: Any) -> Any:
    """Without structs. Hugging Face's for a picture keeps its own name."""
    is_struct = require("pyarrow", "tables").types.is_struct
    while any(is_struct(kind) for kind in table.schema.types):
        table = table.flatten()
    pictures = [
        name.removesuffix(".bytes") for name in table.column_names if name.endswith(".bytes")
    ]
    table = table.drop_columns([n for p in pictures if (n := f"{p}.path") in table.column_names])
    return table.rename_columns([name.removesuffix(".bytes") for name in table.column_names])

"""Puts the source's name before whatever went wrong in reading it."""

import contextlib
import lzma
import zipfile
import zlib
from collections.abc import Iterator

from dtjax.errors import DtjaxError, first_line

NOT_UTF8 = "it is not UTF-8 text; save it as CSV UTF-8."
_DAMAGE = (
    OSError, EOFError, KeyError, RuntimeError, ValueError, zipfile.BadZipFile, zlib.error,
    lzma.LZMAError,
)  # fmt: skip


@contextlib.contextmanager
def reading_from(source: str, where: str = "", is_file: bool = False) -> Iterator[None]:
    try:
        yield
    except DtjaxError as error:
        text, within = str(error), f"in {where}, " if where else ""
        raise DtjaxError(f"{source}: {within}{text[0].lower()}{text[1:]}") from error
    except PermissionError as error:
        raise DtjaxError(
            f"{source}: reading it is not permitted; check its permissions."
        ) from error
    except UnicodeDecodeError as error:
        raise DtjaxError(f"{source}: {NOT_UTF8}") from error
    except _DAMAGE as error:
        if not is_file:
            raise
        raise DtjaxError(
            f"{source}: it is damaged or cut off ({first_line(error)}); copy or fetch it again."
        ) from error

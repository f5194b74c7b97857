"""The error that a user's mistake raises, and the import of optional packages."""

import importlib
from typing import Any


class DtjaxError(ValueError):
    """A problem that the user can fix. The message is one sentence with the cause and remedy."""


def require(module: str, extra: str) -> Any:
    """Import an optional package, or say which extra installs it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise DtjaxError(
            f"This needs {error.name or module}, which is not installed; "
            f"run pip install '.[{extra}]' in the dtjax checkout."
        ) from error


def first_line(error: BaseException) -> str:
    """Another library's error, short enough to quote inside a sentence."""
    return (str(error).strip().splitlines() or [type(error).__name__])[0].rstrip(".")[:200]

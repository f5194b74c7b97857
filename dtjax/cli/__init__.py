"""The command line: argument parsing and printing. A command's module loads only when it runs."""

import argparse
import importlib
import os
import sys
import warnings
from collections.abc import Sequence
from typing import Any

import dtjax
from dtjax.errors import DtjaxError, first_line

COMMANDS = {
    "demo": "log Pendulum episodes, train BC, DT and TT, and compare them",
    "collect": "log a data set from a built-in task, or from any policy",
    "inspect": "describe a data set or a run",
    "train": "train an agent; `train auto` tries several, and keeps the one to ship",
    "resume": "continue or extend a run",
    "eval": "score a run in an environment",
    "estimate": "judge runs from their log alone",
    "imagine": "see what a TT expects to happen",
    "report": "write an HTML page about some runs",
    "bench": "time plan, train, act or eval",
    "export": "write a policy that runs without dtjax",
    "import": "read a Hugging Face Decision Transformer",
}
_MODULES = {"eval": "evaluate", "import": "import_model"}


def _usage() -> str:
    listed = "\n".join(f"  {name:<10}{summary}" for name, summary in COMMANDS.items())
    return (
        f"usage: dtjax COMMAND [options]\n\n{listed}\n\ndtjax COMMAND --help lists the options. "
        "Each also takes --import MODULE or\n--import FILE.py, for your own code."
    )


def _import_requested(argv: Sequence[str]) -> list[str]:
    """Returns the other arguments."""
    parser = argparse.ArgumentParser(prog="dtjax", add_help=False, allow_abbrev=False)
    parser.add_argument("--import", action="append", default=[], dest="modules")
    found, rest = parser.parse_known_args(argv)
    for name in found.modules:
        folder, module = os.path.split(os.path.expanduser(name).removesuffix(".py"))
        sys.path.insert(0, os.path.abspath(folder))
        try:
            importlib.import_module(module)
        except ImportError as error:
            raise DtjaxError(f"Cannot import '{name}': {first_line(error)}.") from error
    return rest


def _unraisable(event: Any) -> None:
    """After a damaged checkpoint has been reported, Orbax's other reads fail in the background."""
    if str(event.exc_value) != "Event loop is closed":
        sys.__unraisablehook__(event)


def main(argv: Sequence[str] | None = None) -> int:
    command, *rest = (sys.argv[1:] if argv is None else argv) or ["--help"]
    if command in ("-h", "--help", "--version"):
        print(dtjax.__version__ if command == "--version" else _usage())
        return 0
    sys.unraisablehook = _unraisable
    try:
        if command not in COMMANDS:
            raise DtjaxError(f"There is no command '{command}'; use one of {', '.join(COMMANDS)}.")
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: print(
                f"warning: {message}", file=sys.stderr
            )
            rest = _import_requested(rest)
            importlib.import_module(f"dtjax.cli.{_MODULES.get(command, command)}").main(rest)
    except DtjaxError as error:
        print(f"error: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt as stop:
        print(str(stop) or "Stopped.", file=sys.stderr)
        return 128 + int(getattr(stop, "number", 2))
    except BrokenPipeError:  # as under `| head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1
    return 0

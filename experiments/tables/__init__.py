"""Fills each `<!-- table: NAME -->` block of a page from the function of that name."""

import re

from experiments.tables import checks, deployment, estimates, scores, speed, suite

_MODULES = checks, deployment, estimates, scores, speed, suite
_TABLES = {name: each for module in _MODULES for name, each in vars(module).items()}


def with_tables(text: str) -> str:
    def render(match: re.Match[str]) -> str:
        rows = _TABLES[match[1].replace("-", "_")]()
        head, *body = ("| " + " | ".join(map(str, row)) + " |" for row in rows)
        rule = "|---" * (head.count(" | ") + 1) + "|"
        return "\n".join([f"<!-- table: {match[1]} -->", head, rule, *body, "<!-- end -->"])

    return re.sub(r"<!-- table: ([\w-]+) -->.*?<!-- end -->", render, text, flags=re.DOTALL)

import ast
from pathlib import Path

import dtjax
from tests.support import python

# A module may import only from its own package and from those before it.
ORDER = [
    "errors", "console", "settings", "base", "hardware", "data", "nn", "planning", "agents", "envs",
    "evaluation", "io", "tasks", "training", "viz", "bench", "cli", "__main__",
]  # fmt: skip
NEVER = {("planning", "nn"), ("evaluation", "agents"), ("evaluation", "nn")}


def test_imports_run_one_way():
    root = Path(dtjax.__file__).parent
    for path in set(root.rglob("*.py")) - {root / "__init__.py", root / "base.py"}:
        own = path.relative_to(root).parts[0].removesuffix(".py")
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.ImportFrom) and node.module.split(".")[0] == "dtjax":
                other = [*node.module.split("."), node.names[0].name][1]
                assert ORDER.index(other) <= ORDER.index(own), f"{path} imports {other}"
                assert (own, other) not in NEVER, f"{path} imports {other}"


def test_the_core_sets_no_flags_and_needs_no_extra():
    code = """
import os, sys
sys.modules.update(dict.fromkeys("minari mujoco pandas pyarrow safetensors imageio".split()))
import jax
before = dict(os.environ), dict(jax.config.values)
import dtjax
for name in dtjax.__all__:
    getattr(dtjax, name)
assert before[0] == dict(os.environ) and before[1].items() <= jax.config.values.items()
try:
    dtjax.load("some/set-v0")
except dtjax.DtjaxError as error:
    print(error)
"""
    assert "pip install '.[minari]'" in python(code)

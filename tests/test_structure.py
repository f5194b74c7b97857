import ast
import graphlib
import re
from pathlib import Path

import pytest

import dtjax
from dtjax import algorithm
from tests.support import python

ROOT = Path(dtjax.__file__).parent
SOURCES = {
    ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(
        ".__init__"
    ): path.read_text()
    for path in ROOT.rglob("*.py")
    if path != ROOT / "__init__.py"
}
# A module may import only from its own package and from those before it.
ORDER = [
    "errors", "console", "folders", "trees", "settings", "algorithm", "runtime", "data", "base",
    "stages", "nn", "planning", "envs", "readers", "evaluation", "tasks", "runs", "training", "viz",
    "bench", "agents", "estimation", "cli", "__main__",
]  # fmt: skip
NEVER = {("planning", "nn"), ("evaluation", "nn")}
ABOUT_ONE_AGENT = {"cli.demo", "cli.imagine", "cli.import_model", "estimation.candidates"}


def imports(module):
    """Including those inside functions, and those only for types."""
    for node in ast.walk(ast.parse(SOURCES[module])):
        if isinstance(node, (ast.Import, ast.ImportFrom)):
            prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
            for name in (prefix + alias.name for alias in node.names):
                if name.startswith("dtjax."):
                    name = name.removeprefix("dtjax.")
                    yield name if name in SOURCES else name.rpartition(".")[0]


def package(module):
    return module.split(".")[0]


def names(module):
    """Every identifier in the code, without comments and strings."""
    for node in ast.walk(ast.parse(SOURCES[module])):
        yield from (
            getattr(node, field) for field in ("id", "attr", "name") if hasattr(node, field)
        )


def test_imports_run_one_way_and_form_no_cycle():
    graph = {module: set(imports(module)) for module in SOURCES}
    assert len(list(graphlib.TopologicalSorter(graph).static_order())) == len(SOURCES)
    for module, others in graph.items():
        for own, other in ((package(module), package(each)) for each in others):
            assert ORDER.index(other) <= ORDER.index(own), f"{module} imports {other}"
            assert (own, other) not in NEVER, f"{module} imports {other}"


def test_only_runtime_asks_what_hardware_it_is_on():
    asking = re.compile(
        r"on_cpu|default_backend|(local_)?(devices|device_count)|device_kind|memory_stats|psutil"
        r"|sched_\w+|(process_)?cpu_count|processor|process_(count|index)|shard_map|ThreadPoolExecutor"
    )
    found = {package(m) for m in SOURCES if any(asking.fullmatch(str(n)) for n in names(m))}
    assert found == {"runtime"}
    assert {package(m) for m, text in SOURCES.items() if '"xla_' in text} == {"runtime"}
    mathematics = [m for m in SOURCES if package(m) in ("nn", "planning") or "learner" in m]
    used = {other for m in mathematics for other in imports(m) if package(other) == "runtime"}
    assert used == {"runtime.kernels", "runtime.numerics"}


def test_nothing_outside_agents_knows_a_particular_agent():
    built_in = {kind.__name__ for kind in algorithm.known() if "dtjax." in kind.__module__}
    assert built_in == {"DT", "BC", "TT", "Critic"}
    words = built_in | {name.lower() for name in built_in}
    for module in set(SOURCES) - ABOUT_ONE_AGENT:
        if package(module) != "agents":
            texts = (
                n.value for n in ast.walk(ast.parse(SOURCES[module])) if isinstance(n, ast.Constant)
            )
            assert not (words - {"dt"}) & set(names(module)), module  # MuJoCo's time step
            assert not words & set(texts), module
            others = {each for each in imports(module) if not each.startswith("agents.world")}
            assert "agents" not in map(package, others), module
    assert not any("isinstance" in names(module) for module in ABOUT_ONE_AGENT)


def test_editors_see_every_public_name():
    tree = ast.parse((ROOT / "__init__.py").read_text())
    typed = {
        alias.asname: node.module
        for node in ast.walk(tree)
        if isinstance(node, ast.ImportFrom) and node.module.startswith("dtjax.")
        for alias in node.names
    }
    assert typed == {name: getattr(dtjax, name).__module__ for name in dtjax.__all__}
    assert (ROOT / "py.typed").exists()


@pytest.mark.slow
def test_a_type_checker_finds_a_users_mistakes(tmp_path):
    mypy = pytest.importorskip("mypy.api")
    (tmp_path / "mine.py").write_text(
        "import dtjax\n"
        "agent = dtjax.train(dtjax.DT(width=8), 'data')\n"
        "learner: dtjax.Learner = dtjax.DTLearner.fit(agent.config, dtjax.load('data'))\n"
        "policy: dtjax.Planner = dtjax.TTPolicy(learner, dtjax.Params({}), None)\n"
        "dtjax.DT(width='wide')\n"
        "dtjax.evaluate(agent.policy(0), 'Pendulum-v1').mean.valeu\n"
        "dtjax.trian\n"
    )
    out = mypy.run(
        [str(tmp_path / "mine.py"), "--config-file", str(ROOT.parent / "pyproject.toml")]
    )[0]
    assert re.findall(r"mine.py:(\d+): error", out) == ["5", "6", "7"], out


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

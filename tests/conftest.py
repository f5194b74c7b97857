import os
from pathlib import Path

import jax
import pytest
from hypothesis import settings

import dtjax
from dtjax.runtime import hardware
from tests import support

settings.register_profile("seeded", derandomize=True, max_examples=25, deadline=None, database=None)
settings.load_profile("seeded")
os.environ["HF_HUB_OFFLINE"] = "1"


@pytest.fixture(scope="session", autouse=True)
def compilation_cache(tmp_path_factory):
    """Tests and the commands that they start share compiled programs, but not with the user."""
    shared = tmp_path_factory.getbasetemp()
    folder = str((shared.parent if "PYTEST_XDIST_WORKER" in os.environ else shared) / "compiled")
    os.environ["XDG_CACHE_HOME"] = str(shared / "cache")  # where world models are kept
    for name, value in {
        "jax_compilation_cache_dir": folder,
        "jax_persistent_cache_min_compile_time_secs": 0,
    }.items():
        os.environ[name.upper()] = str(value)
        jax.config.update(name, value)


@pytest.fixture(scope="session")
def reference():
    folder = os.environ.get("DTJAX_REFERENCE_DATA")
    if not folder:
        pytest.skip("DTJAX_REFERENCE_DATA is not set")
    return Path(folder)


@pytest.fixture(scope="session")
def data():
    return dtjax.load(support.arrays(), env="Pendulum-v1")


@pytest.fixture(scope="session")
def agents(data):
    """Agents with random weights that are large enough for every input to matter."""
    return support.Lazy(lambda name: support.random_agent(support.TINY[name], data))


@pytest.fixture(autouse=True)
def quick_compilation(request):
    """Compiling is most of the tests' time, so on a CPU only some get optimised code."""
    quick = hardware.on_cpu() and not request.node.get_closest_marker("optimised")
    jax.config.update("jax_disable_most_optimizations", quick)


@pytest.fixture(scope="module", autouse=True)
def released_programs():
    """Each live program holds memory maps, of which Linux allows a process only so many."""
    yield
    jax.clear_caches()

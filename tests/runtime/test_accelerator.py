"""The branches for accelerators, on a CPU that stands in for one."""

import re

import jax
import numpy as np
import pytest

import dtjax
from dtjax.envs import catalog
from dtjax.envs.adapters import Snapshot
from dtjax.evaluation.compiled import Program
from dtjax.runtime import container, hardware
from dtjax.runtime.batches import Sharing
from dtjax.training.engine import Engine
from dtjax.training.state import as_helpers
from tests.support import TINY, policy_of


@pytest.fixture
def accelerator(monkeypatch):
    """In a JAX that has no CPU backend, as under JAX_PLATFORMS=cuda."""

    def without_cpu(listing):
        def devices(*arguments, backend=None, **keywords):
            if "cpu" in (backend, *arguments):
                raise RuntimeError("Unknown backend cpu. Available backends are ['cuda']")
            return listing(*arguments, **keywords)

        return devices

    monkeypatch.setattr(hardware, "on_cpu", lambda: False)
    monkeypatch.setattr(hardware, "device_memory", lambda: 1 << 34)
    for name in ("devices", "local_devices"):
        monkeypatch.setattr(jax, name, without_cpu(getattr(jax, name)))
    jax.clear_caches()
    yield
    jax.clear_caches()


@pytest.fixture
def unusual_settings():
    wanted = {"jax_enable_x64": True, "jax_default_prng_impl": "rbg"}
    before = {name: jax.config.values[name] for name in wanted}
    for name, value in wanted.items():
        jax.config.update(name, value)
    yield
    for name, value in before.items():
        jax.config.update(name, value)


@pytest.mark.slow
@pytest.mark.parametrize(("name", "options"), [("bc", {"stream": True}), ("step", {})])
def test_the_whole_workflow_runs_there_in_64_bit_mode(
    accelerator, unusual_settings, data, tmp_path, name, options
):
    dtjax.train(TINY[name], data, tmp_path / "run", steps=2, **options)
    agent = dtjax.resume(tmp_path / "run", data, steps=3)
    assert {leaf.dtype.name for leaf in jax.tree.leaves(agent.weights)} == {"float32"}
    assert dtjax.evaluate(policy_of(agent), data.task, 2, max_steps=3).lengths.tolist() == [3, 3]
    assert dtjax.export(policy_of(agent), tmp_path / "policy") <= 1e-4


@pytest.mark.parametrize("rows", [1, 2, 64, 1001])
def test_returns_to_go_in_parallel_equal_a_loop(accelerator, rows):
    rng, expected, total = np.random.default_rng(rows), [], 0
    rewards, ends = rng.normal(size=rows), rng.random(rows) < 0.01
    for reward, end in zip(rewards[::-1], ends[::-1], strict=True):
        expected.append(total := reward + 0.99 * total * (not end))
    np.testing.assert_allclose(dtjax.returns_to_go(rewards, ends, 0.99), expected[::-1], atol=1e-4)
    lengths = re.findall(r"length=(\d+)", str(jax.make_jaxpr(dtjax.returns_to_go)(rewards, ends)))
    assert max(map(int, lengths)) <= 10


@pytest.mark.parametrize("name", ["guided-dt", "token"])
def test_no_product_is_rounded_unless_the_user_asks(agents, data, name):
    def precisions(traced):
        return set(
            re.findall(r"dot_general\[.*?precision=\(?([\w.]+)", str(traced.jaxpr), re.DOTALL)
        )

    agent, engine = agents[name], Engine(agents[name].learner, data, (0,))
    helpers = as_helpers(agent.run, {n: agent.checkpoints[n] for n in agent.run.helpers})
    actor = dtjax.Actor(policy_of(agent))
    for traced in (actor.trace(), engine.trace(engine.place(engine.init(helpers)))):
        assert precisions(traced) == {"Precision.HIGHEST"}
    with jax.default_matmul_precision("tensorfloat32"):
        assert "Precision.HIGH" in precisions(actor.trace())


def test_budgets_count_seeds_and_policies_and_only_the_episodes_asked_for(
    accelerator, agents, monkeypatch
):
    assert Sharing.of(256, 20_000, seeds=10).parts >= 8 * Sharing.of(256, 20_000).parts

    def widest(policies, episodes):
        """The leading sizes of the arrays that hold Pendulum's observations."""
        stacked = jax.tree.map(lambda leaf: np.stack([leaf] * policies), policy)
        program = Program(Snapshot.of(catalog.pendulum()), policies)
        text = str(jax.make_jaxpr(program)(stacked, np.arange(episodes, dtype=np.uint32)))
        return max(np.prod(eval(shape)) for shape in re.findall(r"f32\[([\d,]+),3\]", text))

    policy = agents["critic"].policy()
    assert widest(1, 7) == 7 and widest(4, 7) == 28
    monkeypatch.setattr(hardware, "device_memory", lambda: 8 * 15 * policy.working_bytes)
    assert widest(4, 7) == 14


def test_robots_run_in_mujoco_where_mjx_is_not_installed(accelerator, monkeypatch):
    pytest.importorskip("mujoco")
    monkeypatch.setattr(catalog, "has_mjx", lambda: False)
    result = dtjax.evaluate(lambda _: np.zeros(3), "Hopper-v5", 1, max_steps=2)
    assert result.backend == "gymnasium"


@pytest.mark.parametrize(
    ("membership", "files"),
    [
        (
            "0::/a/b",
            {"a/cpu.max": "150000 100000", "a/b/cpu.max": "max 100000", "a/memory.max": "999"},
        ),
        (
            "3:cpu,cpuacct:/elsewhere\n4:memory:/a",
            {
                "cpu,cpuacct/cpu.cfs_quota_us": "150000",
                "cpu,cpuacct/cpu.cfs_period_us": "100000",
                "memory/a/memory.limit_in_bytes": "999",
            },
        ),
    ],
)
def test_a_containers_limits_are_found(tmp_path, monkeypatch, membership, files):
    for name, text in (files | {"membership": membership}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    monkeypatch.setattr(container, "_MOUNT", tmp_path)
    monkeypatch.setattr(container, "_MEMBERSHIP", tmp_path / "membership")
    for name in ("cores", "memory"):
        monkeypatch.setattr(container, name, getattr(container, name).__wrapped__)
    assert (container.cores(), hardware.host_memory()) == (1.5, 999) and hardware.cores() <= 2

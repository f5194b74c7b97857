import jax
import jax.numpy as jnp
import numpy as np
import pytest

import dtjax
from dtjax.bench.machine import matrix_flops
from dtjax.runtime import batches, hardware, team
from dtjax.runtime.team import COPIED, Team
from dtjax.training.engine import Engine
from tests.support import TINY

pytestmark = pytest.mark.skipif(jax.default_backend() != "cpu", reason="cores are the devices")
DT = TINY["dt"].replace(dropout=0.1)


def use_cores(monkeypatch, cores, part=batches._CPU_PART):
    monkeypatch.setattr(hardware, "cores", lambda: cores)
    monkeypatch.setattr(batches, "_CPU_SHARE", 1)
    monkeypatch.setattr(batches, "_CPU_PART", part)


def losses(config, data, **options):
    rows = []
    dtjax.train(config, data, callback=rows.append, **options)
    return [[row["loss"], row["held_out_loss"]] for row in rows]


@pytest.mark.parametrize(("devices", "shares", "parts"), [(1, 1, 4), (2, 2, 3), (5, 4, 1)])
def test_every_row_counts_once(devices, shares, parts):
    rule = batches.Sharing(Team(team._cores_as_devices(devices)), shares, parts)
    rows = np.random.default_rng(0).normal(size=(12, 3)).astype(np.float32)
    mean = rule.team.share(
        lambda rows: rule.mean(lambda x: jnp.exp(x).mean(axis=0), rows), COPIED, COPIED
    )
    np.testing.assert_allclose(jax.jit(mean)(rows), np.exp(rows).mean(axis=0), rtol=1e-6)


@pytest.mark.parametrize(
    ("config", "options", "part"),
    [
        (DT, {"seeds": [0, 1], "stream": True}, 400),
        (TINY["token"].replace(dropout=0.1), {}, 1200),
        (DT, {"critic": TINY["critic"]}, 32),
    ],
    ids=["dt", "tt", "critic"],
)
def test_cores_and_parts_change_no_update(data, monkeypatch, config, options, part):
    whole = losses(config, data, **options)
    use_cores(monkeypatch, 3, part)
    for each in (config, options.get("critic", config)):
        rule = batches.Sharing.of(each.batch_size, each.learner.fit(each, data).row_size)
        assert rule.shares == 2 and rule.parts > 1
    np.testing.assert_allclose(losses(config, data, **options), whole, rtol=1e-4)


def test_cores_share_the_work_and_one_copy_of_the_data(agents, data, monkeypatch):
    def engine_and_flops():
        engine = Engine(agents["dt"].learner, data, (0,))
        return engine, matrix_flops(engine.trace(engine.place(engine.init())).jaxpr.jaxpr)

    before, (_, alone) = jax.devices(), engine_and_flops()
    use_cores(monkeypatch, 4)
    engine, each = engine_and_flops()
    assert engine.team.cores == 4 and alone / 4 <= each < alone / 3
    copies = engine._data.steps.observation.vector.addressable_shards
    assert len(copies) == 4 and len({copy.data.unsafe_buffer_pointer() for copy in copies}) == 1
    assert jax.devices() == before


def test_a_run_resumes_exactly_on_the_same_cores_and_closely_on_others(data, monkeypatch, tmp_path):
    config = DT.replace(schedule="constant")

    def weights(agent):
        return np.concatenate([leaf.ravel() for leaf in jax.tree.leaves(agent.weights)])

    use_cores(monkeypatch, 2)
    unbroken = weights(dtjax.train(config, data))
    for name in ("same", "other"):
        dtjax.train(config, data, tmp_path / name, steps=10)
    np.testing.assert_array_equal(
        weights(dtjax.resume(tmp_path / "same", data, steps=20)), unbroken
    )
    use_cores(monkeypatch, 1)
    np.testing.assert_allclose(
        weights(dtjax.resume(tmp_path / "other", data, steps=20)), unbroken, atol=1e-5
    )

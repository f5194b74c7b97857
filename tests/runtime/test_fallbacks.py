"""What JAX does not promise may disappear, and then only speed is lost."""

import os

import jax
import numpy as np
import pytest

import dtjax
from dtjax.runtime import batches, compiler, hardware, team
from tests.support import TINY

pytestmark = pytest.mark.skipif(jax.default_backend() != "cpu", reason="all of these tune a CPU")


def test_without_a_client_of_our_own_one_device_does_all_the_work(data, monkeypatch):
    def work():
        agent = dtjax.train(TINY["critic"], data)
        returns = dtjax.evaluate(agent.policy(), "Pendulum-v1", 70, max_steps=3).returns
        return [agent.metrics[-1]["loss"], *returns]

    expected = work()
    monkeypatch.setattr(hardware, "cores", lambda: 4)
    monkeypatch.setattr(batches, "_CPU_SHARE", 1)
    monkeypatch.setattr(team, "_cores_as_devices", team._cores_as_devices.__wrapped__)
    monkeypatch.delattr("jaxlib.xla_client.make_cpu_client")
    assert team.Team.of(4).devices == tuple(jax.devices())
    np.testing.assert_allclose(work(), expected, rtol=1e-5)


def test_an_option_that_xla_refuses_is_left_out(monkeypatch):
    wanted = {"xla_cpu_no_such_option": 1, "xla_backend_optimization_level": 0}
    monkeypatch.setitem(compiler.CPU_OPTIONS, "once", wanted)
    assert compiler.options("once") == {"xla_backend_optimization_level": 0}
    assert compiler.jit(lambda x: x + 1, "once")(1) == 2


def test_an_actor_blocks_where_it_cannot_poll(agents, monkeypatch):
    actor = dtjax.Actor(agents["critic"].policy())
    expected = actor.act(np.ones(3))
    monkeypatch.delattr(os, "sched_yield", raising=False)
    assert actor.act(np.ones(3)) == expected

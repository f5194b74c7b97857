"""Times each faster form, special attention path and XLA option against the plain form.

python -m experiments.shortcuts [PATTERN ...]
"""

import fnmatch
import functools
import sys
from collections.abc import Callable
from typing import Any, NamedTuple
from unittest import mock

import jax
import jax.numpy as jnp
import numpy as np
from jax.flatten_util import ravel_pytree

import dtjax
from dtjax.bench import measure
from dtjax.data.fields import Field
from dtjax.data.noise import box, noise
from dtjax.data.spaces import Space
from dtjax.nn import transformer
from dtjax.runtime import batches, compiler, kernels
from dtjax.training import engine
from dtjax.training.update import Update
from experiments import record
from experiments.turns import Timer, in_turns, repeated


def _convolve(x: Any, layer: Any, size: int, stride: int) -> Any:
    fold = stride if size % stride == 0 else 1  # the order in which the kernel's rows are stored
    kernel = layer.kernel.reshape(size // fold, size // fold, fold, fold, -1).swapaxes(1, 2)
    kernel, layout = kernel.reshape(size, size, x.shape[-1], -1), ("NHWC", "HWIO", "NHWC")
    y = jax.lax.conv_general_dilated(x, kernel, (stride,) * 2, "VALID", dimension_numbers=layout)
    return y + layer.bias


def _bernoulli(seeds: Any, miss: float, shape: Any) -> Any:
    return jax.vmap(lambda seed: jax.random.bernoulli(jax.random.key(seed), 1 - miss, shape))(seeds)


def _mass_up_to(weight: Any) -> Any:
    ordered = jnp.sort(weight)
    place = jnp.vectorize(
        functools.partial(jnp.searchsorted, side="right"), signature="(n),(n)->(n)"
    )
    return jnp.take_along_axis(jnp.cumsum(ordered, axis=-1), place(ordered, weight) - 1, axis=-1)


def _sums_from_end(added: Any, carried: Any) -> Any:
    def step(later: Any, row: Any) -> Any:
        return (row[0] + row[1] * later,) * 2

    return jax.lax.scan(step, jnp.float32(0), (added, carried), reverse=True)[1]


PLAIN_KERNELS: dict[str, Callable[..., Any]] = {
    "matmul": jnp.matmul,
    "feed_forward": lambda x, first, activation, second: second(activation(first(x))),
    "attention_layers": lambda query, key, value, mix, heads: (query, key, value, mix),
    "by_query": lambda attend, queries, bias: attend(queries, bias),
    "bernoulli": _bernoulli,
    "convolve": _convolve,
    "argmax": functools.partial(jnp.argmax, axis=-1),
    "cumsum": functools.partial(jnp.cumsum, axis=-1),
    "mass_up_to": _mass_up_to,
    "rank": lambda weight: jnp.argsort(jnp.argsort(weight, descending=True)),
    "accumulate": jnp.add,
    "over_seeds": lambda function, *stacked: jax.vmap(function)(*stacked),
    "scan_slots": jax.lax.scan,
    "sums_from_end": _sums_from_end,
    "await_briefly": lambda array: None,
}


def attend_to_all(queries: Any, cache: Any, bias: Any, dropout: Any) -> Any:
    """Banded attention as a mask over every key."""
    steps, size, seen = bias.shape[2:]
    rows = []
    for step in range(steps):
        padding = [(0, 0)] * 3 + [((step + 1) * size, (steps - step - 1) * size)]
        rows.append(jnp.pad(bias[:, :, step], padding, constant_values=-1e30)[..., seen:])
    return transformer.attend(queries, cache, jnp.concatenate(rows, axis=2), dropout)


def _direction_per_array(self: Update, gradients: Any, optimiser: Any) -> Any:
    (clip, adam), unravel = optimiser, ravel_pytree(gradients)[1]
    adam = adam._replace(mu=unravel(adam.mu), nu=unravel(adam.nu))
    direction, (clip, adam) = self._optimiser.update(gradients, (clip, adam))
    direction, mu, nu = (ravel_pytree(tree)[0] for tree in (direction, adam.mu, adam.nu))
    return direction, (clip, adam._replace(mu=mu, nu=nu))


class Work(NamedTuple):
    name: str
    build: Callable[[], Callable[[], Any]]  # compiles, and gives one unit of work
    turns: int = 31


def _data(observations: Space | None = None) -> dtjax.Trajectories:
    return noise(observations or box(11), box(3), 2, 200)


def _acting(name: str, config: Any, columns: int = 11, **options: Any) -> Work:
    def build() -> Any:
        actor = dtjax.Actor(
            measure.untrained(config, _data(box(columns))).policy(**options)
        ).warm_up()
        return functools.partial(actor.act, np.zeros(columns))

    return Work(name, build)


def _fresh_engine(config: Any, observations: Space | None = None) -> engine.Engine:
    jax.clear_caches()
    engine._compiled.cache_clear()
    return engine.Engine(config.learner.fit(config, _data(observations)), _data(observations), (0,))


def _training(name: str, config: Any, observations: Space | None = None) -> Work:
    def build() -> Any:
        ours = _fresh_engine(config, observations)
        states, span = [ours.place(ours.init())], ours.place(engine._Span(*np.int32([0, 2, 9])))
        run = ours.trace(states[0]).lower().compile()
        arguments = ours._data, ours._seeds, span
        return lambda: states.append(
            jax.block_until_ready(run(ours._learner, states.pop(), *arguments))
        )

    return Work(name, build)


def _starting(name: str, first_update: bool) -> Work:
    def start() -> None:
        ours = _fresh_engine(dtjax.DT())
        state = ours.init()
        jax.block_until_ready(first_update and ours.advance(ours.place(state), 0, 1))

    return Work(name, lambda: start, 3)


def _cases() -> dict[str, tuple[Callable[[], Any], Work]]:
    """Each with what makes it plain, and the benchmark on which it gains most."""

    def kernel(name: str) -> Any:
        return lambda: mock.patch.object(kernels, name, PLAIN_KERNELS[name])

    def without(kind: str, option: str) -> Any:
        rest = {name: value for name, value in compiler.CPU_OPTIONS[kind].items() if name != option}
        return lambda: mock.patch.dict(compiler.CPU_OPTIONS, {kind: rest})

    dt, tt, camera = dtjax.DT, dtjax.TT, Space((Field((), "image", (84, 84, 3)),))
    action = _acting("Paper-size DT, action", dt.paper())
    plan = _acting("Default TT, decision", tt())
    wide = _acting("Default TT, beam 128", tt(), beam_width=128)
    paper = _acting("Paper-size TT, beam 32, horizon 5", tt.paper(), beam_width=32, horizon=5)
    update, first = (
        _training("Paper-size DT, update", dt.paper()),
        _starting("Default DT, start", True),
    )
    kernels_on = {
        "matmul": _training("Default DT, update", dt()),
        "feed_forward": action,
        "attention_layers": action,
        "by_query": paper,
        "bernoulli": update,
        "convolve": _training("DT from pixels, update", dt(batch_size=8), camera)._replace(turns=5),
        "argmax": plan,
        "cumsum": plan,
        "mass_up_to": _acting("Default TT, cutoff 0.6", tt(), cutoff=0.6),
        "rank": _acting("Default TT, top 10", tt(), top_k=10),
        "accumulate": _acting("Default TT, decision at 348 columns", tt(), 348),
        "over_seeds": _training("Default DT, update", dt()),
        "await_briefly": _acting("Default DT, action", dt()),
    }
    options_on = {
        ("small", "xla_cpu_prefer_vector_width"): paper,
        ("small", "xla_cpu_experimental_ynn_fusion_type"): wide,
        ("small", "xla_disable_hlo_passes"): plan,
        ("shared", "xla_disable_hlo_passes"): _training("Default TT, update", tt()),
        ("once", "xla_backend_optimization_level"): _starting("Default DT, first weights", False),
    }
    cases = {f"`kernels.{name}`": (kernel(name), work) for name, work in kernels_on.items()}
    cases["Attention in bands"] = (
        lambda: mock.patch.object(transformer, "_attend_in_bands", attend_to_all),
        _training(
            "Paper-size TT, update of 8 at 27 columns", tt.paper(batch_size=8), box(27)
        )._replace(turns=11),
    )
    cases["A batch in parts"] = lambda: mock.patch.object(batches, "_CPU_PART", 1 << 30), update
    cases["Adam on one vector"] = (
        lambda: mock.patch.object(Update, "direction", _direction_per_array),
        first,
    )
    for (kind, option), work in options_on.items():
        cases[f"`{option}={compiler.CPU_OPTIONS[kind][option]}`"] = without(kind, option), work
    return cases


def _measure(made_plain: Callable[[], Any], work: Work) -> dict[str, Any]:
    ours = repeated(work.build())
    with made_plain():
        timer = repeated(work.build())

    def plain() -> float:
        with made_plain():
            return timer()

    timers: list[Timer] = [ours, plain]
    fast, slow = in_turns(timers, work.turns)
    return {"work": work.name, "ratio": np.median(slow / fast), "turns": work.turns}


def main(patterns: list[str]) -> None:
    for name, case in _cases().items():
        if any(fnmatch.fnmatchcase(name, pattern) for pattern in patterns or ["*"]):
            record.once("shortcuts", name, functools.partial(_measure, *case))


if __name__ == "__main__":
    main(sys.argv[1:])

import jax
import jax.numpy as jnp

from dtjax.bench.machine import matrix_flops


def test_products_inside_scans_count_once_per_pass():
    def program(x):
        return jax.lax.scan(lambda y, _: (y @ jnp.ones((4, 4)), None), x, length=5)[0] @ jnp.ones(
            (4, 7)
        )

    assert matrix_flops(jax.make_jaxpr(program)(jnp.ones((3, 4))).jaxpr) == 2 * 3 * 4 * (5 * 4 + 7)

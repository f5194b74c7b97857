import numpy as np
from hypothesis import given, strategies as st

import dtjax
from dtjax.data.returns import values_after
from tests.support import arrays


@given(st.lists(st.booleans(), min_size=30, max_size=30), st.sampled_from([1.0, 0.99, 0.5]))
def test_scan_equals_a_naive_loop(ends, discount):
    rewards, expected = np.random.default_rng(0).normal(size=30), []
    for start in range(30):
        total = 0
        for step in range(start, 30):
            total += discount ** (step - start) * rewards[step]
            if ends[step]:
                break
        expected.append(total)
    found = dtjax.returns_to_go(rewards, np.array(ends), discount)
    np.testing.assert_allclose(found, expected, atol=1e-5)


def test_a_termination_ends_the_value_and_a_timeout_does_not():
    data = dtjax.load(arrays([5, 5]) | {"rewards": np.ones(10)})
    values = values_after(data, 0.9)
    np.testing.assert_allclose(values[:5], [3.439, 2.71, 1.9, 1, 0], rtol=1e-5)
    np.testing.assert_allclose(values[5:], 10, rtol=1e-5)

import jax
import jax.numpy as jnp
import numpy as np
from hypothesis import given, strategies as st

import dtjax
from dtjax.data.windows import Split, as_steps, held_out_episodes, visible
from tests.support import arrays

layouts = st.lists(st.integers(1, 9), min_size=1, max_size=6)


def test_every_step_is_drawn_equally_often_at_every_position():
    data = dtjax.load(arrays([1, 6, 1, 2]))
    rows = Split(as_steps(data, data.rewards), jnp.arange(10)).draw(jax.random.key(0), 20_000, 4)
    for position in np.asarray(rows).T:
        np.testing.assert_allclose(np.bincount(position, minlength=10), 2000, rtol=0.1)


@given(layouts, st.integers(1, 5), st.integers(0, 50))
def test_a_step_sees_only_the_recent_past_of_its_own_episode(lengths, band, start):
    data = dtjax.load(arrays(lengths))
    rows = (start + np.arange(8)) % data.steps
    episode = np.repeat(np.arange(len(lengths)), lengths)[rows]
    expected = [
        [
            0 <= i - j < band and episode[i] == episode[j] and rows[i] - rows[j] == i - j
            for j in range(8)
        ]
        for i in range(8)
    ]
    np.testing.assert_array_equal(visible(data.timesteps()[rows][None], band)[0], expected)


@given(layouts)
def test_only_terminations_are_terminal(lengths):
    raw = arrays(lengths)
    steps = as_steps(dtjax.load(raw), raw["rewards"])
    np.testing.assert_array_equal(steps.terminal, raw["terminals"])
    np.testing.assert_array_equal(steps.remaining == 0, raw["terminals"] | raw["timeouts"])


def test_small_sets_hold_out_only_what_is_asked_for():
    assert [len(held_out_episodes(*case)) for case in [(15, 0.2), (10, 0.05), (1, 0.9)]] == [
        3,
        1,
        0,
    ]
    assert [len(held_out_episodes(count, 0.02)) for count in (2, 19, 20, 500)] == [0, 0, 1, 10]

import json

import chex
import jax
import numpy as np
import pytest
from gymnasium import spaces
from hypothesis import given, strategies as st

import dtjax
from dtjax.data.spaces import Space

leaves = st.one_of(
    st.builds(lambda shape: spaces.Box(-1, 3, shape), st.sampled_from([(1,), (3,), (2, 2)])),
    st.builds(spaces.Discrete, st.integers(1, 5), start=st.integers(-2, 2)),
    st.builds(spaces.MultiDiscrete, st.lists(st.integers(1, 4), min_size=1, max_size=3)),
)
nested = st.recursive(
    leaves,
    lambda inner: st.one_of(
        st.lists(inner, min_size=1, max_size=3).map(spaces.Tuple),
        st.dictionaries(st.sampled_from("zab"), inner, min_size=1).map(
            lambda d: spaces.Dict([*d.items()])
        ),
    ),
    max_leaves=5,
)


@given(nested)
def test_values_and_descriptions_round_trip(declared):
    declared.seed(0)
    space, value = Space.from_gymnasium(declared), declared.sample()
    assert Space.from_json(json.loads(json.dumps(space.to_json()))) == space
    back = space.unflatten(space.flatten(value).vector)
    chex.assert_trees_all_close(jax.tree.leaves(back), jax.tree.leaves(value))


def test_dict_order_does_not_matter():
    parts = [("b", spaces.Box(0, 1, (2,))), ("a", spaces.Box(0, 1, (1,)))]
    assert Space.from_gymnasium(spaces.Dict(parts)) == Space.from_gymnasium(
        spaces.Dict(parts[::-1])
    )


@pytest.mark.parametrize("shape", [(8, 9, 3), (3, 8, 9), (8, 9)])
def test_images_stay_uint8_with_channels_last(shape):
    raw = np.zeros((2, *shape), np.uint8)
    (image,) = dtjax.load({"obs": raw, "action": [0, 1]}).observations.images
    assert image.dtype == np.uint8 and image.shape[:3] == (2, 8, 9) and image.ndim == 4


def test_an_unsupported_space_is_named():
    with pytest.raises(dtjax.DtjaxError, match="Text at 'mission'"):
        Space.from_gymnasium(spaces.Dict(mission=spaces.Text(5)))

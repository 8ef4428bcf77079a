from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

from netsim.errors import InputError
from runners.checkpoints.states import UnsavableError, pack, unpack


class Pair(NamedTuple):
    left: object
    right: object


@dataclass(frozen=True)
class Counted:
    count: int
    doubled: int = field(init=False)

    def __post_init__(self):
        object.__setattr__(self, "doubled", 2 * self.count)


CLASSES = {"Pair": Pair, "Counted": Counted}
keys = st.integers() | st.text() | st.tuples(st.integers(), st.booleans())
numbers = arrays.boolean_dtypes() | arrays.integer_dtypes() | arrays.floating_dtypes() | arrays.complex_number_dtypes()
leaves = st.one_of(
    keys,
    st.none(),
    st.floats(),
    st.binary(),
    st.builds(Counted, st.integers()),
    st.frozensets(st.integers(0, 7)).map(lambda members: frozenset(sorted(members))),
    arrays.arrays(numbers, arrays.array_shapes(min_dims=0, min_side=0, max_side=3)).map(np.transpose),
    numbers.flatmap(arrays.from_dtype),
)
states = st.recursive(
    leaves,
    lambda inner: (
        st.lists(inner) | st.lists(inner).map(tuple) | st.dictionaries(keys, inner) | st.builds(Pair, inner, inner)
    ),
    max_leaves=10,
)


@given(states)
def test_a_state_comes_back_with_its_types_and_bits(state):
    with np.printoptions(floatmode="unique"):
        assert repr(unpack(pack(state, CLASSES), CLASSES, "cpu")) == repr(state)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.int64, torch.bool])
@pytest.mark.parametrize("shape", [(), (0, 2), (3, 5)])
def test_tensors_come_back(dtype, shape):
    tensor = (torch.rand(shape, generator=torch.Generator().manual_seed(0)) * 9).to(dtype).t()
    (back,) = unpack(pack((tensor,), {}), {}, "cpu")
    assert back.dtype == dtype
    assert torch.equal(back, tensor)


def test_a_class_may_be_renamed_and_reordered_and_gain_a_field_with_a_default():
    class Couple(NamedTuple):
        right: object
        left: object
        added: int = 7

    packed = pack(Pair(1, 2), CLASSES)
    assert unpack(packed, {"Couple": Couple, "Counted": Counted}, "cpu") == Couple(2, 1, 7)
    assert type(unpack(packed, {"Couple": Couple, **CLASSES}, "cpu")) is Pair
    with pytest.raises(InputError, match="holds a Pair of left, right, and the algorithm now has no such class"):
        unpack(packed, {"Pair": Counted}, "cpu")


@pytest.mark.parametrize("value", [np.random.default_rng(0), np.array(["text"]), Pair(1, 2), print])
def test_what_cannot_be_stored_is_named(value):
    with pytest.raises(UnsavableError, match=type(value).__name__):
        pack({"inside": [value]}, {})

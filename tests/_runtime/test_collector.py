import gc

import pytest

from ultra_asgi._runtime.collector import is_deeper_than, without_collecting


@pytest.mark.parametrize("nest", [lambda inner: [inner], lambda inner: {"a": 1, "b": inner}])
@pytest.mark.parametrize("innermost", [[], {}, {"a": 1}, [1]])
def test_the_collector_lists_the_members_of_every_list_and_dict(nest, innermost):
    value = nest(nest(innermost))
    gc.collect()  # It stops tracking dicts of plain values, which must still count.
    assert (is_deeper_than(value, 2), is_deeper_than(value, 3)) == (True, False)


def test_the_collector_is_left_as_it_was():
    assert without_collecting(lambda data: gc.isenabled(), b"") is False
    with pytest.raises(ValueError, match="invalid literal"):
        without_collecting(int, b"x")
    assert gc.isenabled()
    gc.disable()
    try:
        without_collecting(bytes, b"")
        assert not gc.isenabled()
    finally:
        gc.enable()

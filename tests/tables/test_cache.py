import numpy as np
import pytest

from colonnade.tables.cache import Cache


def test_an_error_in_the_middle_of_a_read_is_the_one_that_the_caller_sees():
    with pytest.raises(IndexError), Cache() as cache:
        cache.append({"x": np.arange(6).reshape(3, 2)})
        cache.take(np.array([7]), ["x"])

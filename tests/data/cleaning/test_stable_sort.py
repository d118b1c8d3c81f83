import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ktray.data.cleaning.stable_sort import stable_order


@pytest.mark.parametrize("kind", ["int64", "float64", "datetime64[us]"])
@settings(max_examples=50, derandomize=True, database=None, deadline=None)
@given(
    st.lists(
        st.tuples(st.integers(0, 2) | st.just(127), st.integers(-(2**63) + 1, 2**63 - 1)),
        min_size=1,
    )
)
def test_rows_are_ordered_as_lexsort_orders_them(kind, rows):
    first, second = np.array(rows * 2).T
    students = first.astype(np.int8)
    keys = [second % 3, second.astype(kind)]
    for used in ([], keys[1:], keys):
        expected = np.lexsort([*used[::-1], students])
        assert stable_order(students, used).tolist() == expected.tolist()

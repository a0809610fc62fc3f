"""N-D tiles against the reference, on random shapes."""

import box_cases
from box_problems import problems, some_placements
from differential import each_way_and_xla
from hypothesis import given
from hypothesis import strategies as st


@given(problems, st.sampled_from(["fill", "edge", "wrap"]))
def test_loads(implementation, boxes, mode):
    box_cases.check_loads(implementation, boxes, some_placements(boxes), [mode])


@each_way_and_xla
@given(problems, st.sampled_from([box_cases.check_stores, box_cases.check_copies]), st.booleans())
def test_stores_and_copies(implementation, boxes, check, disjoint):
    check(implementation, boxes, some_placements(boxes, disjoint), disjoint)


@each_way_and_xla
@given(problems, st.sampled_from(["drop", "edge", "wrap"]))
def test_adds(implementation, boxes, mode):
    box_cases.check_adds(implementation, boxes, some_placements(boxes), [mode])


@each_way_and_xla
@given(problems)
def test_store_gradients(implementation, boxes):
    box_cases.check_store_gradients(implementation, boxes, some_placements(boxes))

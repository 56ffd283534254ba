import pytest

from orchestrator.client.differences import differences


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        ({"a": [float("nan")]}, {"a": [float("nan")]}, []),
        ({"a": 1, "b": 2}, {"b": 2, "c": None}, [(["a"], "removed", 1, None), (["c"], "added", None, None)]),
        ([{"a": 1}], [{"a": True}], [([0, "a"], "changed", 1, True)]),
        ([1, 2, 3], [0, 1, 2, 3], [([0], "added", None, 0)]),
        ([1, 2, 3, 4], [1, 4], [([1], "removed", 2, None), ([2], "removed", 3, None)]),
        ([1, 1], [1, 1, 1], [([2], "added", None, 1)]),
        ({"a": []}, {"a": {}}, [(["a"], "changed", [], {})]),
    ],
)
def test_each_edit_is_one_change(old, new, expected):
    assert [(each.path, each.kind, each.before, each.after) for each in differences(old, new)] == expected

import copy
import random

import pytest

from orchestrator.errors import UnreadableRecord
from orchestrator.values.patches import apply, diff
from orchestrator.values.trees import dumps, loads

CHAT = [{"role": "user", "text": f"{index} " + "x" * 500} for index in range(50)]


def random_tree(rng, depth=0):
    if depth > 2 or rng.random() < 0.3:
        return rng.choice([None, True, 1, 1.0, 0, 0.0, -0.0, "", "a", "ab", {"$": ":tuple", "v": [1]}])
    if rng.random() < 0.5:
        return [random_tree(rng, depth + 1) for _ in range(rng.randrange(7))]
    return {key: random_tree(rng, depth + 1) for key in rng.sample("abcde", rng.randrange(5))}


def edited(rng, tree):
    if rng.random() < 0.1:
        return random_tree(rng)
    if type(tree) is dict and "$" not in tree:
        keys = [key for key in tree if rng.random() < 0.9]
        if rng.random() < 0.2:
            rng.shuffle(keys)
        return {key: edited(rng, tree[key]) for key in keys} | ({"f": 1} if rng.random() < 0.2 else {})
    if type(tree) is list:
        items = [edited(rng, item) if rng.random() < 0.2 else copy.deepcopy(item) for item in tree]
        start = rng.randrange(len(items) + 1)
        items[start : start + rng.randrange(3)] = [random_tree(rng, 2) for _ in range(rng.randrange(2))]
        return items + [1] * rng.randrange(2)
    return tree


@pytest.mark.parametrize("seed", range(4))
def test_a_stored_patch_rebuilds_the_new_tree_and_changes_nothing(seed):
    rng = random.Random(seed)
    for _ in range(500):
        old = random_tree(rng)
        new = edited(rng, old)
        before, patch = dumps(old), loads(dumps(diff(old, new)))
        stored = dumps(patch)
        assert dumps(apply(old, patch)) == dumps(new)
        assert (dumps(old), dumps(patch)) == (before, stored)
        assert (patch == []) == (before == dumps(new))


@pytest.mark.parametrize(
    "edit",
    [
        lambda chat: chat.append("new"),
        lambda chat: chat.insert(0, "new"),
        lambda chat: chat.pop(20),
        lambda chat: chat[20].update(role="tool"),
        lambda chat: chat[-1].update(text=chat[-1]["text"] + "more"),
        lambda chat: (chat[0].update(role="system"), chat.append("new")),
        lambda chat: (chat.pop(1), chat.pop(1), chat.append("new")),
    ],
)
def test_a_patch_costs_about_the_edit(edit):
    chat = copy.deepcopy(CHAT)
    edit(chat)
    patch = diff({"chat": CHAT}, {"chat": chat})
    assert len(dumps(patch)) < 100
    assert apply({"chat": CHAT}, patch) == {"chat": chat}


def test_apply_shares_what_it_leaves_alone():
    old = {"chat": CHAT, "n": 1}
    assert apply(old, [["set", ["n"], 2]])["chat"] is CHAT


def test_a_record_of_another_class_is_replaced_whole():
    assert diff({"$": "A", "n": 1}, {"$": "B", "n": 1}) == [["set", [], {"$": "B", "n": 1}]]


@pytest.mark.parametrize("patch", [[["set", ["a", "b"], 1]], [["twist", []]]])
def test_a_patch_that_does_not_fit_is_reported(patch):
    with pytest.raises(UnreadableRecord):
        apply({}, patch)

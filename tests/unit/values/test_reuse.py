"""Copies of a state reuse decoded objects, and nobody can tell."""

import random
import weakref
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pytest
from pydantic import BaseModel

from orchestrator import END, START, Context, Graph
from orchestrator.values.codec import Codec, dumps
from orchestrator.values.patches import apply, diff
from orchestrator.values.reuse import BATCH, Copier, ObjectPool


@dataclass
class Part:
    text: str = ""
    tags: set[str] = field(default_factory=set)


class Note(BaseModel):
    number: Any = 1
    parts: list[Part] = []
    extra: dict[str, Any] = {}


class Notes(BaseModel):
    notes: list[Note] = []


CODEC = Codec([Notes])


def notes(count=4 * BATCH):
    return Notes(notes=[Note(parts=[Part(f"text {n}")], extra={"a": [n], "b": 2}) for n in range(count)])


def warm_pool(tree):
    pool = ObjectPool()
    for _ in range(2):
        Copier(CODEC, pool).decode(tree)
    return pool


EDITS = {
    "nothing": lambda items, note: None,
    "a field": lambda items, note: setattr(note, "number", 2),
    "an equal value of another type": lambda items, note: setattr(note, "number", True),
    "a nested field": lambda items, note: setattr(note.parts[0], "text", "edited"),
    "a new attribute": lambda items, note: setattr(note.parts[0], "more", 1),
    "a set": lambda items, note: note.parts[0].tags.add("tag"),
    "a nested list": lambda items, note: note.extra.setdefault("a", []).append(0),
    "a key": lambda items, note: note.extra.update(c=note.extra.pop("b", 0)),
    "the order of keys": lambda items, note: note.extra.update(a=note.extra.pop("a", [])),
    "appending": lambda items, note: items.append(Note(parts=[Part()])),
    "removing": lambda items, note: items.remove(note),
    "inserting": lambda items, note: items.insert(3, Note(parts=[Part()])),
    "reversing": lambda items, note: items.reverse(),
}


@pytest.mark.parametrize("edit", EDITS)
def test_an_edit_in_place_is_stored_and_reaches_no_other_copy(edit):
    tree = CODEC.encode(notes())
    pool, expected = warm_pool(tree), CODEC.decode(tree)
    state = (copier := Copier(CODEC, pool)).decode(tree)
    for each in (state, expected):
        EDITS[edit](each.notes, each.notes[BATCH + 1])
    assert dumps(copier.encode(state)) == dumps(CODEC.encode(expected))
    del state, copier
    assert dumps(CODEC.encode(Copier(CODEC, pool).decode(tree))) == dumps(tree)


@pytest.mark.parametrize("seed", range(5))
def test_random_tasks_see_and_store_what_they_would_without_reuse(seed):
    rng, pool, kept = random.Random(seed), ObjectPool(), []
    versions = [CODEC.encode(notes())]
    for _ in range(100):
        tree = rng.choice(versions[-3:])
        state, expected = (copier := Copier(CODEC, pool)).decode(tree), CODEC.decode(tree)
        for items, note in kept:  # Earlier tasks go on changing what they kept.
            rng.choice(list(EDITS.values())[:9])(items, note)
        edit, place = rng.choice(list(EDITS.values())), rng.randrange(len(state.notes))
        kept = [*kept[-1:], ([], state.notes[place])] if rng.random() < 0.2 else kept
        for each in (state, expected):
            edit(each.notes, each.notes[place])
        new = copier.encode(state)
        assert dumps(new) == dumps(CODEC.encode(expected))
        versions.append(apply(tree, diff(tree, new)))


def test_objects_are_reused_once_nobody_refers_to_them():
    tree = CODEC.encode(notes())
    pool = warm_pool(tree)
    state = Copier(CODEC, pool).decode(tree)
    ids = [id(note) for note in state.notes]
    held, weak = state.notes[0].extra["a"], weakref.ref(state.notes[BATCH].parts[0])
    del state
    again = Copier(CODEC, pool).decode(tree).notes
    assert again[0].extra["a"] is not held and again[BATCH].parts[0] is not weak()
    assert [id(note) for note in again[2 * BATCH :]] == ids[2 * BATCH :]


def test_an_item_that_moves_to_the_next_list_is_noticed():
    tree = CODEC.encode(Notes(notes=[Note(extra={"a": [1], "b": []}) for _ in range(2 * BATCH)]))
    state = (copier := Copier(CODEC, warm_pool(tree))).decode(tree)
    state.notes[0].extra["b"].append(state.notes[0].extra["a"].pop())
    assert CODEC.decode(copier.encode(state)).notes[0].extra == {"a": [], "b": [1]}


def test_an_array_that_is_changed_in_place_is_noticed():
    tree = CODEC.encode(Notes(notes=[Note(number=np.zeros(2)) for _ in range(2 * BATCH)]))
    state = (copier := Copier(CODEC, warm_pool(tree))).decode(tree)
    state.notes[0].number[1] = 5
    assert list(CODEC.decode(copier.encode(state)).notes[0].number) == [0, 5]


def test_a_scratch_copy_of_the_state_changes_nothing():
    def fill(_: Any, ctx: Context) -> None:
        ctx.state = notes()

    def scribble(_: Any, ctx: Context) -> list[Any]:
        ctx.state.notes[1].number = "kept"
        (scratch := ctx.copy_state()).notes[0].number = "dropped"
        return [note.number for note in scratch.notes[:2]]

    def read(seen: list[Any], ctx: Context) -> list[Any]:
        return [*seen, *(note.number for note in ctx.state.notes[:2])]

    graph = Graph(Any, Any, state=Notes)
    graph.add_node("fill", fill).add_node("scribble", scribble).add_node("read", read)
    graph.add_edge(START, "fill").add_edge("fill", "scribble").add_edge("scribble", "read").add_edge(
        "read", END
    )
    assert graph.compile().invoke(None) == ["dropped", 1, 1, "kept"]

import enum
import gc
import random
import re
import subprocess
import sys
import threading
import weakref
from collections import Counter, OrderedDict, defaultdict, deque
from dataclasses import dataclass, field, make_dataclass
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from fractions import Fraction
from functools import cached_property
from ipaddress import ip_address
from pathlib import Path, PureWindowsPath
from typing import Annotated, Any, Generic, NamedTuple, TypedDict, TypeVar
from uuid import UUID
from zoneinfo import ZoneInfo

import pytest
from pydantic import (
    AnyUrl,
    BaseModel,
    ConfigDict,
    Field,
    HttpUrl,
    PlainSerializer,
    PlainValidator,
    PrivateAttr,
    RootModel,
    SecretStr,
    computed_field,
    create_model,
    field_serializer,
    field_validator,
    model_serializer,
)

from orchestrator import limits
from orchestrator.errors import IncompatibleGraph, LimitExceeded, UnencodableValue
from orchestrator.values.codec import Codec, dumps, loads, plain, register_type
from orchestrator.values.patches import apply, diff

T = TypeVar("T")


class Color(enum.StrEnum):
    RED = "red"


class Access(enum.Flag):
    READ = 1
    WRITE = 2


class Point(NamedTuple):
    x: int
    y: int = 0


class Doc(BaseModel):
    text: str
    meta: Any = None


class Chapter(Doc):
    number: int = 1


@dataclass(frozen=True, slots=True)
class Key:
    name: str


class Box(BaseModel, Generic[T]):
    item: T


class Tags(RootModel[list[str]]):
    pass


class Node(BaseModel):
    children: list["Node"] = []


class Shelf(TypedDict):
    doc: Doc


CODEC = Codec([Color, Access, Point, Shelf, Key, Box[int], Box[Doc], Tags, Node])

LEAVES = [
    *(None, True, 0, -1, 2**53 + 1, -(10**40), 1.0, -0.0, float("inf"), float("nan"), 1j, Fraction(1, 3)),
    *("", "é\0\n", "$", "\ud800 x", b"\xff\0", bytearray(b"a"), Decimal("1.10"), UUID(int=7), range(1, 9, 2)),
    *(datetime(2024, 1, 2, 3), datetime(2024, 1, 2, tzinfo=UTC), date(2024, 2, 29), time(1, 2, 3, 4)),
    *(
        datetime(2024, 10, 27, 2, 30, fold=1, tzinfo=ZoneInfo("Europe/Paris")),
        timedelta.max,
        timedelta(-1, 1),
    ),
    *(Path("a/b"), PureWindowsPath("c:/a"), ip_address("::1"), re.compile("a+", re.I), SecretStr("x")),
    *(Color.RED, Access.READ | Access.WRITE, Point(1, 2), Key("k"), (), frozenset({1})),
]
KEYS = ["a", "b", "$", "$ref", '$"a"', "$root", "1", 1, None, 2.5, (1, "a"), Color.RED, Key("k"), b"k"]


def through_json(value, codec=CODEC):
    return codec.decode(loads(dumps(codec.encode(value)).encode()))


def random_value(rng, depth=0):
    if depth > 3 or rng.random() < 0.3:
        return rng.choice(LEAVES)
    items = [random_value(rng, depth + 1) for _ in range(rng.randrange(4))]
    entries = dict(zip(rng.sample(KEYS, len(items)), items, strict=True))
    return rng.choice([items, tuple(items), entries, OrderedDict(entries), Doc(text="t", meta=entries)])


@pytest.mark.parametrize(
    "value",
    [
        *LEAVES,
        {1, 2},
        deque([1], maxlen=3),
        Counter("aab"),
        defaultdict(list, a=[1]),
        {"$": "Doc", "text": "an impostor"},
        Box[int](item=1),
        Box(item=(1,)),
        Box[Doc](item=Doc(text="t")),
        Tags(["a"]),
        Node(children=[Node(children=[Node()])]),
    ],
    ids=ascii,
)
def test_a_value_comes_back_as_itself(value):
    back = through_json(value)
    assert type(back) is type(value)
    assert repr(back) == repr(value)


def test_an_int_too_long_to_print_survives():
    assert through_json(10**5000) == 10**5000


@pytest.mark.parametrize("seed", range(4))
def test_random_values_survive_storage_coercion_and_patching(seed):
    rng = random.Random(seed)
    previous = None
    for _ in range(150):
        value = random_value(rng)
        tree = CODEC.encode(value)
        assert repr(through_json(value)) == repr(value)
        assert dumps(CODEC.coerce(tree, Any)) == dumps(tree)
        assert dumps(apply(previous, diff(previous, tree))) == dumps(tree)
        assert dumps(plain(tree))
        previous = tree


def test_trees_and_values_share_nothing_mutable():
    value = Doc(text="t", meta={"list": [1]})
    tree = CODEC.encode(value)
    value.meta["list"].append(2)
    CODEC.decode(tree).meta["list"].append(3)
    assert tree == {"$": "Doc", "text": "t", "meta": {"list": [1]}}


def test_equal_sets_have_equal_trees():
    assert CODEC.encode({0, 8, 16}) == CODEC.encode({16, 8, 0})


def test_model_options_do_not_distort_what_is_stored():
    class Odd(BaseModel, frozen=True, extra="allow"):
        name: str = Field(alias="Name")
        hidden: int = Field(exclude=True)
        url: HttpUrl
        other: AnyUrl
        _cache: list = PrivateAttr(default_factory=list)

        @computed_field
        def loud(self) -> str:
            return self.name.upper()

        @model_serializer
        def as_text(self):
            return "lossy"

    value = Odd(
        Name="n", hidden=3, url="http://localhost/a", other="redis://localhost", **{"$": (1,), "more": 2}
    )
    expected = value.model_copy(deep=True)
    value._cache.append(threading.Lock())
    assert through_json(value, Codec([Odd])) == expected


def test_validators_and_post_init_do_not_change_stored_data():
    class Doubling(BaseModel):
        n: int
        _square: int = 0

        @field_validator("n")
        @classmethod
        def double(cls, n):
            return n * 2

        def model_post_init(self, context):
            self._square = self.n**2

    @dataclass
    class Derived:
        n: int
        later: int = field(init=False)

        def __post_init__(self):
            self.n *= 2
            self.label = f"#{self.n}"

        @cached_property
        def lock(self):
            return threading.Lock()

    codec, derived = Codec([Doubling, Derived]), Derived(1)
    assert derived.lock
    model, back = through_json([Doubling(n=2), derived], codec)
    assert (model.n, model._square) == (4, 16)
    assert vars(back) == {"n": 2, "label": "#2"}


class Vector:
    def __init__(self, items):
        self.items = list(items)

    def __eq__(self, other):
        return self.items == other.items


def test_a_foreign_class_travels_through_its_annotated_serializer():
    class Holder(BaseModel):
        v: Annotated[Vector, PlainValidator(Vector), PlainSerializer(lambda v: v.items)]

    codec = Codec([Holder])
    assert through_json(Holder(v=[1]), codec).v == Vector([1])
    assert codec.decode(codec.coerce({"v": [2]}, Holder)).v == Vector([2])


def test_a_foreign_class_travels_through_its_field_serializer():
    class Holder(BaseModel):
        model_config = ConfigDict(arbitrary_types_allowed=True)
        v: Vector

        @field_serializer("v")
        def write(self, v):
            return v.items

        @field_validator("v", mode="before")
        @classmethod
        def read(cls, v):
            return v if isinstance(v, Vector) else Vector(v)

    assert through_json(Holder(v=[1]), Codec([Holder])).v == Vector([1])


def test_a_lossy_serializer_is_refused():
    codec = Codec([Annotated[Vector, PlainValidator(Vector), PlainSerializer(lambda v: [])]])
    with pytest.raises(UnencodableValue, match="Vector and read it back"):
        codec.encode(Vector([1]))


class Name(str):
    pass


@pytest.mark.parametrize(
    ("value", "words"),
    [
        (threading.Lock(), "lock, has no JSON form"),
        (Name("n"), "Name, would come back as a plain str"),
        (defaultdict(lambda: 1), "defaultdict"),
        (Chapter(text="t"), "register_type(Chapter)"),
    ],
)
def test_what_would_change_type_is_refused_with_its_path(value, words):
    with pytest.raises(UnencodableValue) as caught:
        CODEC.encode(Doc(text="t", meta={"a b": [0, value]}))
    assert "Doc.meta['a b'][1]" in str(caught.value)
    assert words in str(caught.value)


def test_registration_reaches_existing_codecs():
    @register_type
    class Appendix(Doc):
        letter: str

    assert through_json({"doc": Appendix(text="t", letter="A")}) == {"doc": Appendix(text="t", letter="A")}
    with pytest.raises(TypeError, match="Vector cannot be stored"):
        register_type(Vector)


def test_cycles_depth_and_size_are_refused(monkeypatch):
    loop = {"a": []}
    loop["a"].append(loop)
    with pytest.raises(UnencodableValue, match=r"value.a\[0\]: it contains itself"):
        CODEC.encode(loop)
    deep = ()
    for _ in range(limits.MAX_NESTING - 1):
        deep = (deep,)
    assert through_json(deep) == deep
    assert CODEC.decode(CODEC.coerce(CODEC.encode(deep), Any)) == deep
    with pytest.raises(LimitExceeded, match="nested"):
        CODEC.encode([deep])
    monkeypatch.setattr(limits, "MAX_VALUE_BYTES", 10)
    assert dumps("e" * 8)
    with pytest.raises(LimitExceeded, match="18 bytes"):
        dumps("é" * 8)


def test_classes_with_one_name_stay_apart():
    classes = [create_model("Item", __module__=module, n=int) for module in ("shop", "game", "game")]
    codec = Codec(classes)
    assert [codec.encode(cls(n=1))["$"] for cls in classes] == ["shop:Item", "game:Item", "game:Item#2"]
    assert [type(through_json(cls(n=1), codec)) for cls in classes] == classes
    assert type(Codec(classes[:1]).decode({"$": "shop:Item", "n": 1})) is classes[0]
    sent = Codec().encode_input(classes[1](n=1))
    assert type(codec.decode(codec.coerce(sent, classes[1]))) is classes[1]


def test_tags_are_the_same_in_a_script_and_in_a_module(tmp_path):
    (tmp_path / "app.py").write_text(
        "from typing import *\n"
        "from pydantic import BaseModel\n"
        "from orchestrator.values.codec import Codec\n"
        "class A(BaseModel): pass\n"
        "class Box(BaseModel, Generic[TypeVar('T')]): pass\n"
        "classes = [A, Box[A], Box[list[A] | None], Box[Annotated[A, 1]]]\n"
        "print([Codec(classes).encode(cls()) for cls in classes])\n"
    )
    script = "import runpy; runpy.run_path('app.py', run_name='__main__'); import app"
    first, second = subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path).splitlines()
    assert first == second


@pytest.mark.parametrize(
    "make",
    [lambda **f: create_model("S", **f), lambda **f: make_dataclass("S", [(k, *v) for k, v in f.items()])],
)
def test_stored_data_outlives_changes_to_its_class(make):
    stored = {"$": "S", "kept": 1, "gone": {"$": "Forgotten"}}
    cls = make(kept=(int, 0), added=(str, "new"))
    assert Codec([cls]).decode(stored) == cls(kept=1, added="new")


def test_a_new_required_field_is_incompatible():
    with pytest.raises(IncompatibleGraph, match="'text'"):
        CODEC.decode({"$": "Doc"})


def test_an_unknown_tag_imports_nothing():
    with pytest.raises(IncompatibleGraph, match="this:Zen"):
        CODEC.decode({"$": "this:Zen"})
    assert "this" not in sys.modules


def test_a_client_gets_plain_json_for_what_it_does_not_know():
    tree = CODEC.encode([Doc(text="t", meta=Color.RED), {Key("k")}, {Key("k"): 1}, Tags(["a"]), (1,)])
    assert Codec().decode(tree, lenient=True) == [
        {"text": "t", "meta": "red"},
        [{"name": "k"}],
        {'{"name":"k"}': 1},
        ["a"],
        (1,),
    ]


def test_plain_has_no_tags_and_no_secrets():
    value = {1: (Point(1), 2**60), "$x": [SecretStr("hunter2"), timedelta(hours=1), b"hi", b"\xff"]}
    assert plain(CODEC.encode(value)) == {"1": [[1, 0], 2**60], "$x": ["**********", "PT1H", "hi", "/w=="]}


def test_an_opaque_codec_keeps_objects_for_one_run():
    shared, handle, loop = Codec([Doc], opaque=True), Vector([]), []
    loop.append(loop)
    run = shared.fresh()
    tree = run.encode(Doc(text="t", meta=[handle]))
    assert run.decode(tree).meta[0] is handle
    assert diff(tree, run.encode(run.decode(tree))) == []
    assert run.decode(run.coerce(tree, Doc)).meta[0] is handle
    assert run.decode(run.encode({"loop": loop}))["loop"] is loop
    with pytest.raises(IncompatibleGraph, match="cloner"):
        shared.fresh().decode(tree)
    alive = weakref.ref(handle)
    del run, handle
    gc.collect()
    assert alive() is None

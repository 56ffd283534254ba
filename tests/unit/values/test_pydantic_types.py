"""What pydantic writes and reads back equal also comes back equal from the codec."""

import collections
import enum
import ipaddress
import os
import pathlib
import re
import uuid
from collections import abc
from dataclasses import dataclass
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from fractions import Fraction
from typing import Annotated, Any, Literal, NamedTuple
from zoneinfo import ZoneInfo

import pydantic as p
import pydantic_core
import pytest
from pydantic_core import core_schema
from typing_extensions import TypedDict

from orchestrator import InvalidInput, UnencodableValue
from orchestrator.graph.assignability import fits
from orchestrator.values.codec import Codec, dumps, loads, plain


class Level(enum.IntEnum):
    LOW = 1


class Pair(NamedTuple):
    x: int
    when: date


class Row(TypedDict):
    when: date


@dataclass
class Plain:
    when: date


@p.dataclasses.dataclass
class Checked:
    when: date


class Sku(str):
    """Its schema takes only instances from Python, as pydantic's guide to custom types has it."""

    @classmethod
    def __get_pydantic_core_schema__(cls, source, handler):
        return core_schema.json_or_python_schema(
            core_schema.no_info_after_validator_function(cls, core_schema.str_schema()),
            core_schema.is_instance_schema(cls),
            serialization=core_schema.to_string_ser_schema(),
        )


HERE = pathlib.Path(__file__)
URLS = {
    **dict.fromkeys([p.AnyUrl, p.AnyHttpUrl, p.HttpUrl, pydantic_core.Url], "http://localhost/a?b=1"),
    **dict.fromkeys([p.WebsocketUrl, p.AnyWebsocketUrl], "ws://localhost/a"),
    **dict.fromkeys([p.PostgresDsn, pydantic_core.MultiHostUrl], "postgres://u:p@a:1,b:2/db"),
    p.FileUrl: "file:///a",
    p.FtpUrl: "ftp://localhost/a",
    p.CockroachDsn: "cockroachdb://u@localhost/db",
    p.AmqpDsn: "amqp://localhost",
    p.RedisDsn: "redis://localhost",
    p.MongoDsn: "mongodb://localhost",
    p.KafkaDsn: "kafka://localhost",
    p.NatsDsn: "nats://localhost",
    p.MySQLDsn: "mysql://localhost/db",
    p.MariaDBDsn: "mariadb://localhost/db",
    p.ClickHouseDsn: "clickhouse://localhost/db",
    p.SnowflakeDsn: "snowflake://u:p@localhost/db",
}
JSON_FORMS = [
    *URLS.items(),
    *[(hint, 1) for hint in (int, p.PositiveInt, p.NonNegativeInt, p.StrictInt, p.conint(lt=2), Level)],
    *[(hint, -1.5) for hint in (float, p.NegativeFloat, p.FiniteFloat, p.StrictFloat)],
    *[(hint, "a") for hint in (str, bytes, p.StrictStr, p.StrictBytes, p.constr(max_length=1), Literal["a"])],
    *[(hint, "1.10") for hint in (Decimal, p.condecimal(gt=0), Fraction, complex)],
    *[(hint, "2001-02-03") for hint in (date, p.PastDate)],
    *[(hint, "2001-02-03T04:05:06") for hint in (datetime, p.NaiveDatetime, p.PastDatetime)],
    *[(hint, "2999-02-03T04:05:06+05:30") for hint in (datetime, p.AwareDatetime, p.FutureDatetime)],
    *[(hint, "a/b") for hint in (pathlib.Path, pathlib.PurePath, pathlib.PurePosixPath, os.PathLike[str])],
    *[(hint, "10.0.0.1") for hint in (ipaddress.IPv4Address, ipaddress.IPv4Interface, p.IPvAnyAddress)],
    *[(hint, "::1") for hint in (ipaddress.IPv6Address, ipaddress.IPv6Interface, p.IPvAnyInterface)],
    *[(hint, "10.0.0.0/8") for hint in (ipaddress.IPv4Network, p.IPvAnyNetwork)],
    *[(hint, str(uuid.UUID(int=7, version=4))) for hint in (uuid.UUID, p.UUID4)],
    *[(hint, "aGk=") for hint in (p.Base64Bytes, p.Base64Str, p.Base64UrlBytes, p.Base64UrlStr)],
    *[(hint, "secret") for hint in (p.SecretStr, p.SecretBytes, p.Secret[str])],
    *[(kind[date], ["2001-02-03"]) for kind in (list, set, frozenset, tuple, collections.deque)],
    *[(kind[date], ["2001-02-03"]) for kind in (abc.Sequence, abc.MutableSequence, abc.MutableSet)],
    *[(kind[int, list[date]], {"1": ["2001-02-03"]}) for kind in (dict, abc.Mapping, abc.MutableMapping)],
    *[(kind[str, list[int]], {"a": [1]}) for kind in (collections.OrderedDict, collections.defaultdict)],
    *[(hint, {"when": "2001-02-03"}) for hint in (Row, Plain, Checked, p.create_model("Model", when=date))],
    (None, None),
    (bool, True),
    (p.FutureDate, "2999-02-03"),
    (time, "04:05:06Z"),
    (timedelta, "P1DT2S"),
    (ZoneInfo, "Europe/Paris"),
    (re.Pattern, "a+"),
    (p.FilePath, str(HERE)),
    (p.DirectoryPath, str(HERE.parent)),
    (p.NewPath, str(HERE.with_name("absent"))),
    (p.ByteSize, "1KiB"),
    (p.Json[list[int]], "[1]"),
    (p.JsonValue, {"a": [1, None]}),
    (p.EmailStr, "ada@example.com"),
    (p.NameEmail, "Ada <ada@example.com>"),
    (p.RootModel[list[date]], ["2001-02-03"]),
    (collections.Counter[str], {"a": 2}),
    (abc.Hashable, "a"),
    (Pair, [1, "2001-02-03"]),
    (Sku, "A-1"),
    (Annotated[Plain | Checked, p.Field(union_mode="left_to_right")], {"when": "2001-02-03"}),
]
each_type = pytest.mark.parametrize(("hint", "form"), JSON_FORMS, ids=lambda given: str(given)[:40])


def made(hint, form):
    return p.TypeAdapter(hint).validate_json(dumps(form))


def stored(codec, tree):
    return codec.decode(loads(dumps(tree)))


def assert_same(back, value):
    assert (type(back), back) == (type(value), value)


@each_type
def test_it_comes_back_equal_at_the_top_and_in_a_field(hint, form):
    value, holder = made(hint, form), p.create_model("Holder", field=(hint, ...))
    codec = Codec([hint])
    assert_same(stored(codec, codec.encode(value, hint)), value)
    codec = Codec([holder])
    assert_same(stored(codec, codec.encode(holder.model_construct(field=value))).field, value)


@each_type
def test_it_comes_back_equal_under_any(hint, form):
    value = made(hint, form)
    is_users = type(value).__module__ == __name__ or isinstance(value, p.BaseModel)
    codec = Codec([hint] if is_users else [])
    assert_same(stored(codec, codec.encode({"a": [value]}))["a"][0], value)
    assert_same(stored(codec, codec.coerce(Codec().encode_input(value), Any)), value)
    assert dumps(plain(codec.encode(value)))


@each_type
def test_it_passes_the_type_checks(hint, form):
    value = made(hint, form)
    Codec([hint]).check(value, hint)
    assert fits(type(value), hint) is not False
    assert fits(hint, type(value)) is not False


@each_type
def test_its_json_form_is_valid_input(hint, form):
    codec = Codec([hint])
    assert_same(stored(codec, codec.coerce(form, hint)), made(hint, form))


@pytest.mark.parametrize(
    ("hint", "value"), [(p.PastDate, date.max), (p.AwareDatetime, datetime.min), (p.EmailStr, "nobody")]
)
def test_input_of_the_right_class_must_still_meet_the_constraint(hint, value):
    with pytest.raises(InvalidInput):
        Codec([hint]).coerce(Codec().encode_input(value), hint)


@pytest.mark.parametrize("hint", [str, p.HttpUrl])
def test_a_url_is_valid_input_for_what_its_text_is(hint):
    codec, url = Codec([hint]), "http://localhost/a"
    assert_same(stored(codec, codec.coerce(Codec().encode_input(p.AnyUrl(url)), hint)), made(hint, url))


def test_what_only_an_import_could_bring_back_is_refused():
    holder = p.create_model("Holder", field=(p.ImportString, ...))
    with pytest.raises(UnencodableValue, match=r"Holder\.field"):
        Codec([holder]).encode(holder(field="math.cos"))

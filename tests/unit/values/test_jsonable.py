"""Values as plain JSON."""

from pydantic import BaseModel, Field

from orchestrator import to_jsonable


class File(BaseModel):
    file_name: str = Field(alias="fileName")
    data: bytes = b""
    owner: str = Field("ada", exclude=True)


def test_fields_go_by_name_unless_aliases_are_asked_for():
    files = {"all": [File(fileName="a")]}
    assert to_jsonable(files) == {"all": [{"file_name": "a", "data": ""}]}
    assert to_jsonable(files, by_alias=True) == {"all": [{"fileName": "a", "data": ""}]}


def test_an_excluded_field_stays_out_of_a_model_that_pydantic_cannot_write():
    assert to_jsonable(File(fileName="a", data=b"\xff")) == {"file_name": "a", "data": "_w=="}


def test_keys_with_one_spelling_are_all_kept():
    assert to_jsonable({1: "number", "1": "text"}) == {"1": "number", "'1'": "text"}

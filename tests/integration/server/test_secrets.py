"""Secrets that reach the HTTP API as plain text."""

from dataclasses import InitVar
from typing import Annotated

import pytest
from pydantic import BaseModel, BeforeValidator, Field, Json, SecretStr, field_validator, model_validator
from pydantic.dataclasses import dataclass

from orchestrator import Chain, Client, Context


class Login(BaseModel):
    user: str = "ada"
    password: SecretStr = Field("hunter2", validate_default=True)


class FromJson(BaseModel):
    login: Json[Login]


class FromText(BaseModel):
    login: Login

    @field_validator("login", mode="before")
    @classmethod
    def parse(cls, text):
        return {"password": text}


class Nesting(BaseModel):
    login: Login

    @model_validator(mode="before")
    @classmethod
    def nest(cls, data):
        return {"login": {"password": data["pw"]}}


@dataclass(config={"extra": "forbid"})
class Account:
    user: str
    password: InitVar[SecretStr]


INPUTS = {
    "json": (FromJson, {"login": '{"password": "hunter2"}'}),
    "field": (FromText, {"login": "hunter2"}),
    "model": (Nesting, {"pw": "hunter2"}),
    "item": (list[Annotated[Login, BeforeValidator(lambda text: {"password": text})]], ["hunter2"]),
    "init-var": (Account, {"user": "ada", "password": "hunter2"}),
}


def ask(_: object, ctx: Context) -> int:
    return len(ctx.interrupt("Who?", type=list[Login]))


@pytest.fixture
def client():
    graphs = [Chain(hint, int).append(ask).compile(name) for name, (hint, _) in INPUTS.items()]
    with Client.local(*graphs) as client:
        yield client


def paused(http, graph):
    response = http.post(f"/v1/graphs/{graph}/runs", json={"input": INPUTS[graph][1], "run_id": graph})
    assert response.status_code == 201, response.text
    return http.get(f"/v1/runs/{graph}/result?wait=30").json()["interrupts"][0]["id"]


def test_a_secret_shows_in_no_input_and_no_schema(http):
    for graph in INPUTS:
        paused(http, graph)
    paths = ["/v1/graphs", "/openapi.json", *(f"/v1/runs/{graph}/input" for graph in INPUTS)]
    assert [path for path in paths if "hunter2" in http.get(path).raise_for_status().text] == []


def test_an_answer_with_a_secret_can_be_repeated_by_its_caller(http, client):
    question = paused(http, "field")
    keys = {name: client.keys.create(name, role="user") for name in ("ada", "bob")}

    def answer(caller, user):
        body = {"answers": {question: [{"user": user, "password": "hunter2"}]}}
        headers = {"Authorization": f"Bearer {keys[caller]}"}
        return http.post("/v1/runs/field/resume", json=body, headers=headers).status_code

    assert answer("ada", "a") == 200
    client.run("field").result(30)
    assert [answer("ada", "a"), answer("ada", "b"), answer("bob", "a")] == [200, 409, 409]

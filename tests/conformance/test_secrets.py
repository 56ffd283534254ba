"""A secret that comes as plain text, by any way into a run, shows in nothing that a client can list."""

import pytest
from pydantic import BaseModel, Json, SecretStr
from support.asking import paused, waiting
from support.probe import PATIENCE

from orchestrator import START, Chain, Context, InvalidInput, StateGraph, to_jsonable


class Login(BaseModel):
    password: SecretStr


class Vault(BaseModel):
    login: Json[Login] | None = None
    length: int = 0


GIVEN = {"login": '{"password": "hunter2"}'}


def unlock(state: Vault, ctx: Context) -> None:
    if ctx.labels.get("way") == "signal":
        state.login = ctx.receive("login", type=Vault).login
    elif ctx.labels.get("way") == "answer":
        state.login = ctx.interrupt("Who?", type=Vault).login
    if ctx.labels.get("way") in ("signal", "answer", "state"):
        ctx.interrupt("Sure?", save=state.login)
    state.length = len(state.login.password.get_secret_value()) if state.login else 0


vault = StateGraph(Vault).add_node("unlock", unlock).add_edge(START, "unlock").compile("secrets.vault")


def signalled(run):
    waiting(run)
    with pytest.raises(InvalidInput, match="is invalid") as caught:
        run.signal("login", {"login": ["hunter2"]})
    assert "hunter2" not in str(caught.value)
    paused(run.signal("login", GIVEN))
    return run.resume()


def answered(run):
    paused(run)
    paused(run.resume(GIVEN))
    return run.resume()


def replaced(run):
    paused(run)
    return run.resume(state=GIVEN)


def forked(run):
    run.result(PATIENCE)
    return run.fork(0, GIVEN)


WAYS = {"input": lambda run: run, "signal": signalled, "answer": answered, "state": replaced, "fork": forked}


@pytest.mark.parametrize("way", WAYS)
def test_a_secret_reaches_the_node_and_no_listing(backend, way):
    first = backend.submit(vault, GIVEN if way == "input" else {}, labels={"way": way})
    run = WAYS[way](first)
    assert run.result(PATIENCE).length == len("hunter2")
    for client in (backend.client, backend.client.as_json()):
        seen = client.run(run.id)
        shown = [client.run(first.id).input(), seen.result(), seen.history(), list(seen.events())]
        shown += [(each.input(), each.changes()) for each in seen.attempts()]
        assert "hunter2" not in repr(shown) + repr(to_jsonable(shown))


def measure(secrets: list[SecretStr]) -> int:
    return len(secrets[0].get_secret_value())


bare = Chain(list[SecretStr], int).append(measure).compile("secrets.bare")


def test_a_client_without_the_graph_masks_an_input_whose_secret_has_no_key(backend):
    run = backend.submit("secrets.bare", ["hunter2"])
    assert run.result(PATIENCE) == 7 and run.input() == "**********"

"""Each script gets the definitions that it uses, and only when it comes to use them."""

import re
from importlib.resources import files

import pytest
import redis

from orchestrator.store.redis.scripts import script

LUA = files("orchestrator.store.redis") / "lua"
NAMES = sorted({path.name.removesuffix(".lua") for path in LUA.iterdir()} - {"lib", "barrier"})
FUNCTION = r"local function (\w+)"


@pytest.mark.parametrize("name", NAMES)
def test_a_script_compiles_and_defines_each_library_function_before_its_first_call(redis_url, name):
    source = script(name).source
    with redis.Redis.from_url(redis_url) as client:
        client.script_load(source)
    for path in (LUA / "lib").iterdir():
        for function in re.findall(FUNCTION, path.read_text("utf-8")):
            if first := re.search(rf"(?<![\w.])(local function )?{function}\(", source):
                assert first[1], f"{name} calls {function} before it has it"


@pytest.mark.parametrize(
    ("name", "inline_end", "most"),
    [("claim", "run.spec, started", 22), ("report", "if final then wake", 27), ("commit", "{sent}", 38)],
)
def test_a_plain_step_builds_few_functions(name, inline_end, most):
    source = script(name).source
    assert len(re.findall(FUNCTION, source[: source.index(inline_end)])) <= most

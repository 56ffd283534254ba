"""The keys and defaults with which released records are stored. A release adds to them, and changes none."""

import json
from dataclasses import is_dataclass
from typing import get_args, get_type_hints

import pytest
from compatibility.record_keys import KINDS, REQUIRED
from support.stored_samples import LATER_FORMATS, SAMPLES

from orchestrator.protocol import checkpoint, messages, scopes
from orchestrator.protocol.format import from_json, read, write

FORMAT_1 = {
    messages.RunSpec: 'uid="" input=null stream=false chunks_only=false options=null node_options={} '
    "max_steps=null timeout=null update=null fork=null trace={}",
    messages.TaskSpec: 'task="" id=null uid="" thread=null path=[] step=0 input=null state=null layer=null '
    'on_state=false stream=false chunky=false opens=false domain="" group=null options=null trace={} '
    "branch=null provisional=false stranded=false attempt=1 failures=0 crashes=0 crashes_alone=0 "
    "handed_back=0 answers=[] carry=null saved=null asking=null",
    messages.Outcome: "output=null state=null error=null retryable=false delay=0 carry=null question=null",
    messages.InterruptRecord: 'id="" node="" step=0 info=null task=null scope="" ordinal=0 schema=null '
    "timeout=null deadline=null default=null saved=null refusal=null",
    messages.Request: 'id=null job=null target="" value=[] answers={} seen=[] state=[] step=0 seconds=null',
    messages.Reply: "error=null settled=[]",
    messages.Summary: "step=0 state=null result=null error=null void=[]",
    checkpoint.Head: 'job={} shape="" begun=false agenda=[] live=0 questions=0 frozen=false '
    "superseded=false expires=null output={}",
    checkpoint.OpenStreams: "open={} early={} outcomes={} attempts={}",
    scopes.HistoryEntry: "step=0 time=0 nodes=[] state=null ready={} done={}",
    scopes.Scope: 'id="" path=[] kind="pregel" domain="" step=0 entry=null state=null layer=null ready={} '
    "running={} done={} base=null rewritten=false counted_from=0 stops=[] passed=[] held=[] items=null "
    "size=0 started=0 finished=0 failures=0",
    scopes.Result: "output=null seen=null state=null",
    scopes.NodeRecord: "output=null seen=null state=null fork=null to=[] depth=0 saw=[] base=null",
}


def pins():
    for kind, pairs in FORMAT_1.items():
        defaults = {key: json.loads(text) for key, text in (pair.split("=") for pair in pairs.split())}
        yield pytest.param(1, kind, defaults, id=f"v1-{kind.__name__}")
    for version in LATER_FORMATS:
        for name, defaults in json.loads((SAMPLES / f"v{version}" / "record_keys.json").read_text()).items():
            yield pytest.param(version, KINDS[name], defaults, id=f"v{version}-{name}")


@pytest.mark.parametrize(("version", "kind", "defaults"), list(pins()))
def test_a_released_key_is_known_and_has_its_released_default(version, kind, defaults):
    required = REQUIRED.get(kind, {})
    record = read(kind, json.dumps({"v": version, **required, **defaults}))
    assert record == from_json(kind, required)
    assert json.loads(write(record)).keys() == {"v", *required}


def test_a_record_inside_a_pinned_one_is_pinned_too():
    hints = [hint for kind in KINDS.values() for hint in get_type_hints(kind).values()]
    for hint in hints:
        hints += get_args(hint)
    # Those with a tag are arrays, which tests/unit/protocol/test_format.py pins.
    assert {hint for hint in hints if is_dataclass(hint) and not hasattr(hint, "TAG")} <= {*KINDS.values()}

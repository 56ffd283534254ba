"""The keys and defaults with which released records are stored. A release adds to them, and changes none."""

import json

import pytest

from orchestrator.protocol import checkpoint, messages, scopes
from orchestrator.protocol.format import read, write

RELEASED = {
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
REQUIRED = {messages.Outcome: {"kind": "done"}, messages.Request: {"kind": "wake"}}


@pytest.mark.parametrize("kind", RELEASED, ids=lambda kind: kind.__name__)
def test_a_released_key_is_known_and_has_its_released_default(kind):
    required = REQUIRED.get(kind, {})
    defaults = {key: json.loads(text) for key, text in (pair.split("=") for pair in RELEASED[kind].split())}
    record = read(kind, json.dumps({"v": 1, **required, **defaults}))
    assert record == kind(**required)
    assert json.loads(write(record)).keys() == {"v", *required}

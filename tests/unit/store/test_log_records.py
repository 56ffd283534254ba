import pytest

from orchestrator import UnreadableRecord
from orchestrator.protocol.events import EventRecord

SOUND = [EventRecord("run_started"), EventRecord("chunk", "a", 1, 1, "t", "s", ["],[", "\ud800"])]


def test_entries_that_are_read_together_stay_apart():
    assert EventRecord.read_all([record.text() for record in SOUND]) == SOUND
    assert EventRecord.read_all([]) == []


@pytest.mark.parametrize("text", ["", "7", '["chunk"', '["chunk"],["chunk"]'])
def test_a_damaged_entry_is_noticed_among_sound_ones(text):
    with pytest.raises(UnreadableRecord, match="log is damaged"):
        EventRecord.read_all([SOUND[0].text(), text, SOUND[1].text()])

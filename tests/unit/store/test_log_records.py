import pytest

from orchestrator import UnreadableRecord
from orchestrator.protocol.messages import Record

SOUND = [Record("run_started"), Record("chunk", "a", 1, 1, "t", "s", ["],[", "\ud800"])]


def test_entries_that_are_read_together_stay_apart():
    assert Record.read_all([record.text() for record in SOUND]) == SOUND
    assert Record.read_all([]) == []


@pytest.mark.parametrize("text", ["", "7", '["chunk"', '["chunk"],["chunk"]'])
def test_a_damaged_entry_is_noticed_among_sound_ones(text):
    with pytest.raises(UnreadableRecord, match="log is damaged"):
        Record.read_all([SOUND[0].text(), text, SOUND[1].text()])

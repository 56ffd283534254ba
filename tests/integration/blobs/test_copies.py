"""A store and a copy of it, which has the same blob URL, leave each other's blobs alone."""

import shutil
from contextlib import closing

import pytest
from support import blob_app as app
from support.cluster import wait_until
from support.collecting import Later
from support.probe import PATIENCE

from orchestrator import Client, FileStore, OrchestratorError
from orchestrator.store.blobs import collector, copies
from orchestrator.store.blobs.location import Locator


def test_a_copy_deletes_nothing_until_the_original_has_been_silent_for_the_grace_period(tmp_path):
    def files(pattern="*/*/*/*"):
        return list((tmp_path / "blobs").glob(pattern))

    options = {"blob_url": tmp_path / "blobs", "blob_threshold": app.THRESHOLD}
    original = FileStore(tmp_path / "original")
    with Client.local(app.echo, store=original, **options) as client:
        wait_until(lambda: original.entry("settings", "collected"))
        assert len(files("*/*.heartbeats/*")) == 1
        shutil.copytree(tmp_path / "original", tmp_path / "copy")
        run = client.submit(app.echo, bytes(9999), tenant="acme")
        run.result(PATIENCE)
        location = Locator(original).find()
        with closing(FileStore(tmp_path / "copy")) as copy:
            for days in (0, 1.1, 2.2):
                copies.beat(Later(original, days), location)
                collector.collect(Later(copy, days), location)
            with pytest.raises(OrchestratorError, match="Another Redis"):
                collector.erase(Later(copy, 2.2), location, "acme~")
            assert run.result() == bytes(9999) and len(files()) == len(files("*/*.heartbeats/*")) == 1

            for days in (3.3, 4.4):  # The copy has taken the original's place, as a restored backup does.
                copies.beat(Later(copy, days), location)
                collector.collect(Later(copy, days), location)
            assert (files(), len(files("*/*.heartbeats/*"))) == ([], 1)

"""Replays what a real model server sent to a test, or records it anew from the URL in `RECORD_FROM`."""

import json
import os
import urllib.error
import urllib.request
from contextlib import contextmanager
from dataclasses import asdict

from support.provider import Provider, Verbatim


@contextmanager
def recording(file):
    """A `Provider` that gives the responses in `file`, in order."""
    if not (real := os.environ.get("RECORD_FROM")):
        responses = [Verbatim(**json.loads(line)) for line in file.read_text().splitlines()]
        with Provider(*responses) as provider:
            yield provider
        assert len(provider.requests) in (0, len(responses)), (
            "The test no longer makes the recorded requests."
        )
        return

    def forward(body):
        url, headers = real + provider.requests[-1].path, {"Content-Type": "application/json"}
        try:
            response = urllib.request.urlopen(urllib.request.Request(url, json.dumps(body).encode(), headers))
        except urllib.error.HTTPError as refusal:
            response = refusal
        with response:
            sent = Verbatim(response.status, response.headers["Content-Type"], response.read().decode())
        print(json.dumps(asdict(sent)), file=lines, flush=True)
        return sent

    with file.open("w") as lines, Provider(forward) as provider:
        yield provider

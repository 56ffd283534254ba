"""The size limits, past which Orchestrator raises `LimitExceeded`."""

MAX_VALUE_BYTES = 64 * 2**20
"""One encoded input, output or state change."""

MAX_STATE_BYTES = 4 * MAX_VALUE_BYTES
"""A whole state, which changes can grow past the size of one value. Encoding anything stops here."""

MAX_STREAM_BYTES = 64 * 2**20
"""All chunks and progress events of one attempt."""

CHUNK_OVERHEAD_BYTES = 64
"""What each chunk counts for besides its own size, since its event names its node and attempt."""

MAX_NESTING = 100
"""Containers inside containers in one value."""

MAX_FAN_OUT = 100_000
"""Items in one `Each`."""

MAX_SIGNALS = 1000
"""Signals that one run keeps for a `receive` that has yet to come."""

MAX_SIGNAL_BYTES = 2**20
"""One encoded signal."""

MAX_SCHEDULE_BYTES = 256 * 2**10
"""A schedule's encoded input and options, which each tick reads and writes."""

MAX_BLOB_BYTES = 4 * 2**30
"""With a blob store: one array or one run of bytes."""

MAX_BLOB_JSON_BYTES = 2**30
"""With a blob store: all the rest of one encoded value or state."""

MIN_BLOB_THRESHOLD, MAX_BLOB_THRESHOLD = 1024, MAX_VALUE_BYTES // 2

HTTP_BODY_BYTES = 8 * 2**20
HTTP_STREAMS, HTTP_TENANT_STREAMS = 4000, 1000
HTTP_REQUESTS_PER_MINUTE = 6000
"""The defaults of the HTTP server's limits, past which it refuses a request."""

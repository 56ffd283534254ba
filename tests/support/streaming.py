"""Nodes whose streams show whether chunks travel while they are still being produced."""

from collections.abc import AsyncIterator, Iterator

from support import probe


def paced(*chunks):
    """Makes each chunk only once `drain` has read the one before, so without overlap it hangs."""

    def node(text: str) -> Iterator[str]:
        for count, chunk in enumerate(chunks, 1):
            yield chunk
            probe.wait("read", count)

    return node


def drain(chunks):
    """Read a stream to its end, telling a `paced` producer of each chunk."""
    found = []
    for chunk in chunks:
        found.append(chunk)
        probe.record("read")
    return found


def gives(*chunks):
    def node(text: str) -> Iterator[str]:
        yield from chunks

    return node


def upper(chunks: Iterator[str]) -> Iterator[str]:
    probe.record("upper")
    for chunk in chunks:
        yield chunk.upper()


async def marked(chunks: AsyncIterator[str]) -> AsyncIterator[str]:
    probe.record("marked")
    async for chunk in chunks:
        yield chunk + "!"


def forward(chunks: Iterator) -> Iterator:
    yield from chunks

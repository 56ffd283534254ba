"""A Redis store whose time is a test's clock."""

from support.promise import rewritten_lua

from orchestrator.store.redis import RedisStore
from orchestrator.store.redis.wire import micros


def clocked_lua():
    """A patch under which every script takes the time from its last argument."""
    return rewritten_lua("call('TIME')", "{0, table.remove(ARGV)}")


class ClockedRedisStore(RedisStore):
    """Use it inside `clocked_lua`. It calls no watcher, so its watchers must poll."""

    def __init__(self, url, clock, **options):
        super().__init__(url, **options)
        self._clock, self.place = clock, (url, options.get("namespace", "orchestrator"))
        self.watch_log = self.watch_run = self.watch_claims = self.watch_due = lambda *_: lambda: None

    def _script(self, name, *arguments):
        command = super()._script(name, *arguments)
        return (*command, micros(self._clock())) if "table.remove(ARGV)" in command[0].source else command

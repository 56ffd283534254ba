"""Redis keys as lines of JSON, which any version of Redis can load and a person can read.

Each line is the command that writes one key, or one entry of a stream.
"""

import json
import re

import redis

_TIME = re.compile(rb"(?<![\w.])([1-4]\d{9})(?=(\d{6}|\.\d+)(?!\w))")
"""The whole seconds of a time: in microseconds, as the store has it, or with a fraction, as a record has."""


def dump(url, pattern, age):
    """The matching keys, with their times moved `age` whole seconds back."""
    with redis.Redis.from_url(url) as client:
        commands = [command for key in sorted(client.keys(pattern)) for command in _commands(client, key)]

    def text(word):
        return _TIME.sub(lambda time: b"%d" % (int(time[1]) - age), word).decode(errors="surrogateescape")

    return "".join(json.dumps(list(map(text, command))) + "\n" for command in commands)


def contents(client, pattern="*"):
    """For comparisons. DUMP would not do, because reading a large hash can change the order of its fields."""
    return {key: list(_commands(client, key)) for key in client.keys(pattern)}


def load(url, text):
    with redis.Redis.from_url(url) as client:
        for line in text.splitlines():
            client.execute_command(*(word.encode(errors="surrogateescape") for word in json.loads(line)))


def _commands(client, key):
    match kind := client.type(key):
        case b"hash":
            yield [b"HSET", key, *_flat(sorted(client.hgetall(key).items()))]
        case b"set":
            yield [b"SADD", key, *sorted(client.smembers(key))]
        case b"list":
            yield [b"RPUSH", key, *client.lrange(key, 0, -1)]
        case b"zset":
            members = client.zrange(key, 0, -1, withscores=True)
            yield [b"ZADD", key, *_flat((b"%.0f" % score, member) for member, score in members)]
        case b"stream":
            yield from ([b"XADD", key, id, *_flat(fields.items())] for id, fields in client.xrange(key))
        case _:
            raise AssertionError(f"{key} is a {kind}")


def _flat(pairs):
    return [word for pair in pairs for word in pair]

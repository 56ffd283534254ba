"""Redis keys as lines of JSON, which any version of Redis can load and a person can read.

Each line is the command that writes one key, or one entry of a stream.
"""

import json
import re

import redis

_MICROSECONDS = re.compile(r"(?<![\d.])\d{16}(?!\d)")


def dump(url, pattern, age):
    """The matching keys, with the store's times moved `age` seconds back."""
    with redis.Redis.from_url(url) as client:
        commands = [command for key in sorted(client.keys(pattern)) for command in _commands(client, key)]
    lines = (json.dumps([word.decode(errors="surrogateescape") for word in command]) for command in commands)
    return _MICROSECONDS.sub(lambda time: str(int(time[0]) - int(age * 1e6)), "\n".join(lines) + "\n")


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

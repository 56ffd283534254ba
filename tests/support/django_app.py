"""Graphs that use Django's ORM from every place where users' code runs. DATABASE holds its settings."""

import asyncio
import json
import os

import django
from asgiref.sync import sync_to_async
from django.conf import settings
from django.db import connection

from orchestrator import END, START, Chain, Graph

settings.configure(DATABASES={"default": json.loads(os.environ["DATABASE"]) | {"CONN_MAX_AGE": None}})
django.setup()


def query(order: str) -> str:
    with connection.cursor() as cursor:
        cursor.execute("select 1")
        assert cursor.fetchone() == (1,)
    if order == "break":
        connection.connection.close()  # Behind Django's back, since SQLite has no server to restart.
    return END


async def aquery(order: str) -> str:
    return await sync_to_async(query)(order)  # As `aget` and the rest of the async ORM do.


async def in_a_thread(order: str) -> str:
    return await asyncio.to_thread(query, order)


query("while the module is imported")

plain = Chain(str, str).append(query).compile(name="plain")
awaited = Chain(str, str).append(aquery).compile(name="awaited")
threaded = Chain(str, str).append(in_a_thread).compile(name="threaded")
branching = Graph(str, str).add_node("same", str.strip).add_edge(START, "same")
branching = branching.add_branch("same", query, [END, "same"]).compile(name="branching")
GRAPHS = [plain, awaited, threaded, branching]

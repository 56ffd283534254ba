"""One way to run a graph, in this process or on the conformance cluster."""

from support.probe import PATIENCE

from orchestrator.graph.compiled import CompiledGraph

SINGLE = "single"
"""The queue of the worker that has one slot."""

UNSERVED = "unserved"
"""A queue that no worker of the cluster serves."""


def graphs_of(module):
    """The named graphs and agents at a module's top level, or in a dict there."""
    found = {}
    for value in list(vars(module).values()):
        for item in value.values() if type(value) is dict else [value]:
            graph = item.as_node() if hasattr(type(item), "as_node") else item
            if isinstance(graph, CompiledGraph) and graph.name is not None:
                found.setdefault(id(item), graph)
    names = [graph.name for graph in found.values()]
    assert len(set(names)) == len(names), f"{module.__name__} uses a graph name twice: {sorted(names)}"
    return list(found.values())


class Backend:
    """`cluster` is None in-process."""

    def __init__(self, client, cluster=None):
        self.client, self.cluster = client, cluster

    def submit(self, graph, input, **options):
        return self.client.submit(graph, input, **options)

    def invoke(self, graph, input="x", **options):
        return self.submit(graph, input, **options).result(timeout=PATIENCE)

    def stream(self, graph, input="x", **options):
        """All chunks of the result."""
        return list(self.client.runnable(graph).stream(input, **options))

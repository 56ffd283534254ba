import pytest

from orchestrator.errors import GraphError
from orchestrator.graph.graph import Graph
from orchestrator.graph.plan import END, START


@pytest.fixture
def problems():
    """The mistakes for which a builder refuses to compile."""

    def of(builder, **options):
        with pytest.raises(GraphError) as caught:
            builder.compile(**options)
        assert all(problem in str(caught.value) for problem in caught.value.problems)
        return list(caught.value.problems)

    return of


@pytest.fixture
def line():
    """A Graph through the nodes a, b, c, ... Each is a node, or a node and its options."""

    def build(input, output, *nodes, state=None):
        graph, last = Graph(input, output, state=state), START
        for key, node in zip("abcdef", nodes, strict=False):
            node, options = node if isinstance(node, tuple) else (node, {})
            graph.add_node(key, node, **options).add_edge(last, key)
            last = key
        return graph.add_edge(last, END)

    return build

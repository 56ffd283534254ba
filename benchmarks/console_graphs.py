"""The graphs whose runs the console's benchmark looks at."""

from typing import Any

from orchestrator import END, START, Chain, Each, Graph

ROWS, COLUMNS = 20, 10


def same(value: Any) -> Any:
    return value


def nothing(_: dict[str, Any]) -> dict[str, Any]:
    return {}


def fail(number: int) -> None:
    raise (ValueError if number % 4 else KeyError)(f"There is no order {number}.")


def _grid() -> Any:
    """Each node leads to the one below it, and to the one beside that."""
    graph = Graph(dict[str, Any], dict[str, Any])
    for row in range(ROWS):
        for column in range(COLUMNS):
            graph.add_node(name := f"n{row}_{column}", nothing)
            for source in (
                [f"n{row - 1}_{each}" for each in (column - 1, column) if each >= 0] if row else [START]
            ):
                graph.add_edge(source, name)
    for column in range(COLUMNS):
        graph.add_edge(f"n{ROWS - 1}_{column}", END)
    return graph.compile(name="grid")


echo = Chain(Any, Any).append(same).compile(name="echo")
failing = Chain(int, None).append(fail).compile(name="failing")
mapped = Chain(list[int], list[int]).append(Each(same), key="each").compile(name="mapped")
grid = _grid()

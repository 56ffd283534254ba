"""The app of the conformance cluster: the graphs of the test modules that CONFORMANCE_MODULES names."""

import importlib
import os

from support.backend import graphs_of

for module in os.environ["CONFORMANCE_MODULES"].split():
    for graph in graphs_of(importlib.import_module(module)):
        globals()[f"{module}:{graph.name}"] = graph

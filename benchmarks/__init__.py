"""Measures Orchestrator beside its peers. Run `make bench`."""

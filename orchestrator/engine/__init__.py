"""Connects the planner and the task runner to a store, for coordinators and for in-process runs."""

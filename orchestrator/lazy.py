"""Attributes that are computed on first use."""

from __future__ import annotations

import functools
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from functools import cached_property as cached_property
else:

    class cached_property(functools.cached_property):
        """Takes no lock. Threads that race may each compute a value, and all of them get the first.

        In Python 3.11 all instances of a class share one lock, so an instance that waits holds up the others.
        """

        def __get__(self, instance: Any, owner: Any = None) -> Any:
            if instance is None:
                return self
            return vars(instance).setdefault(self.attrname, self.func(instance))

"""`Meter`: counts a task's model calls and tool calls, and holds them to the budgets above the task."""

from __future__ import annotations

import secrets
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from typing import TYPE_CHECKING, Literal, NamedTuple

from ..errors import BudgetExceeded
from ..graph.policies import Budget
from ..protocol.records import Charge
from ..protocol.usage import COST_UNIT, Usage, model_counters
from ..values.trees import digest

if TYPE_CHECKING:
    from .context import Context

_LONGEST_MODEL_NAME = 200
_LARGEST_AMOUNT = 10**15

current: ContextVar[Meter | None] = ContextVar("meter", default=None)


class Account(NamedTuple):
    """One run in which a task's calls count."""

    charge: Callable[[Charge], str | None]
    budgets: Sequence[tuple[str, Budget]]
    """Each budget above the task, with the id of the scope that it holds for."""


class Meter:
    """Counts model calls into `Run.usage`, and holds them and tool calls to each `Budget` above the task.

    `ChatModel`, the embedder and tools use it by themselves. Use it for a model that you call in another way.
    Its methods wait for the store, so in async code call them through `asyncio.to_thread`.
    """

    def __init__(self, task: str = "", accounts: Sequence[Account] = ()) -> None:
        self._task, self._accounts = task, accounts

    @staticmethod
    def of(ctx: Context | None = None) -> Meter:
        """The meter of the task that has this context, or of the current task. Outside a run it is idle."""
        return (ctx._meter if ctx else current.get()) or _IDLE

    @property
    def counts(self) -> bool:
        """False outside a run."""
        return bool(self._accounts)

    @property
    def has_budget(self) -> bool:
        """Whether a budget is above the task. If not, only `end_model_call` does anything."""
        return any(account.budgets for account in self._accounts)

    def begin_model_call(self) -> None:
        """Count a request that is about to be made. Raises `BudgetExceeded` if it must not be."""
        self._take("model_calls", secrets.token_hex(8))

    def cancel_model_call(self) -> None:
        """Take back the count of a request that the model never answered."""
        for account in self._accounts:
            _add(account, _to_budgets(account, model_calls=-1))

    def end_model_call(self, model: str, usage: Usage | None, cost: float | None = None) -> None:
        """Count what a call used, and what it cost in US dollars. None stands for unknown.

        A budget cannot hold what is unknown, so one that limits it refuses all further calls.
        """
        tokens = max(usage.total_tokens, usage.input_tokens + usage.output_tokens) if usage else 0
        usage = usage and usage.model_copy(update={"total_tokens": tokens})
        amounts = [(cost or 0) / COST_UNIT, *(getattr(usage or Usage(), name) for name in Usage.model_fields)]
        if not all(0 <= amount < _LARGEST_AMOUNT for amount in amounts):
            raise ValueError(f"The model {model!r} cannot have used {usage!r} at a cost of {cost!r}.")
        counters = model_counters(model[:_LONGEST_MODEL_NAME], usage, cost)
        spent = {"tokens": tokens, "cost": round((cost or 0) / COST_UNIT)}
        spent |= {"unknown_tokens": int(usage is None), "unknown_cost": int(cost is None)}
        for account in self._accounts:
            _add(account, counters | _to_budgets(account, **spent))

    def count_tool_call(self, key: str = "") -> None:
        """Count this task as one tool call, however often it runs. Raises `BudgetExceeded` if it must not.

        A task that makes several calls gives each a `key`.
        """
        self._take("tool_calls", digest(self._task, key) if key else self._task)

    def _take(self, kind: Literal["model_calls", "tool_calls"], charge_id: str) -> None:
        for account in self._accounts:
            limits = {
                _counter(scope, name): (ceiling, reason)
                for scope, budget in account.budgets
                for name, ceiling, reason in _ceilings(budget, kind)
            }
            ceilings = {name: ceiling for name, (ceiling, _) in limits.items()}
            if limits and (
                full := account.charge(Charge(charge_id, _to_budgets(account, **{kind: 1}), ceilings))
            ):
                if kind == "tool_calls":
                    # An agent passes a tool's failure on to its model, and that call is then refused too.
                    _add(account, {full.replace(kind, f"over_{limits[full][0]}", 1): 1})
                raise BudgetExceeded(limits[full][1])


_IDLE = Meter()


def enter(task: str, account: Account) -> Meter:
    """Make the current task's meter. A graph that a node calls in its process counts for that node too."""
    outer = current.get()
    current.set(meter := Meter(task, [account, *(outer._accounts if outer else ())]))
    return meter


def _counter(scope: str, name: str) -> str:
    return f"budget {name} {scope}"


def _to_budgets(account: Account, **amounts: int) -> dict[str, int]:
    return {_counter(scope, name): n for scope, _ in account.budgets for name, n in amounts.items() if n}


def _add(account: Account, amounts: dict[str, int]) -> None:
    if amounts:
        account.charge(Charge(secrets.token_hex(8), amounts))


def _ceilings(budget: Budget, kind: str) -> list[tuple[str, int, str]]:
    """The counters that forbid a further call of this kind, each with its ceiling and with the reason."""
    found = []
    if (calls := getattr(budget, kind)) is not None:
        found.append((kind, calls, f"The budget of {kind}={calls:,} is spent."))
    if kind == "model_calls" and (calls := budget.tool_calls) is not None:
        found.append((f"over_{calls}", 1, f"The budget of tool_calls={calls:,} is spent."))
    if kind == "model_calls" and budget.tokens is not None:
        unknown = "The budget of tokens cannot be held, because a model did not report its tokens."
        found += [("tokens", budget.tokens, f"The budget of tokens={budget.tokens:,} is spent.")]
        found += [("unknown_tokens", 1, unknown)]
    if kind == "model_calls" and budget.cost is not None:
        unknown = "The budget of cost cannot be held, because a call's cost is unknown. See register_price."
        found += [("cost", round(budget.cost / COST_UNIT), f"The budget of cost={budget.cost:g} is spent.")]
        found += [("unknown_cost", 1, unknown)]
    return found

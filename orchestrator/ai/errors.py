"""What models, tools and templates raise."""

from __future__ import annotations

from orchestrator import OrchestratorError


class ModelError(OrchestratorError):
    """A model call failed. `status` is the HTTP status and `code` the provider's error code, if known."""

    status: int | None = None
    code: str | None = None
    denied: bool = False
    """Whether the key is missing or refused, or its quota is spent. Only a person can mend that."""


class ModelUnavailable(ModelError):
    """The same call may succeed later: a server error, a timeout, or a reply that broke off.

    `retry_after` is the number of seconds that the provider asked for as a wait, or None.
    """

    retry_after: float | None = None


class RateLimited(ModelUnavailable):
    """The provider refused the call because of a rate limit, as with the HTTP status 429."""


class ContextOverflow(ModelError):
    """The request is larger than the model's context window, or than the server takes."""


class InvalidOutput(ModelError):
    """A reply does not hold the structured output that was asked for."""


class OutputTruncated(InvalidOutput):
    """A reply reached its token limit before it was complete."""


class RetriesExhausted(ModelError):
    """An agent's model call was rejected once more than its `ModelRetry` allows."""


class ToolError(OrchestratorError):
    """A tool call cannot be answered. Raise it in a tool to tell the model why. The task is not retried."""


class TemplateError(OrchestratorError):
    """A template is malformed, or its variables do not fit it."""

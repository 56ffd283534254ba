"""Settings. Each is a command-line flag and an `ORCHESTRATOR_*` variable."""

from __future__ import annotations

from typing import Any, Literal

from pydantic import Field, ValidationError
from pydantic_settings import BaseSettings, SettingsConfigDict

from .. import limits
from ..errors import OrchestratorError
from ..protocol.records import DEFAULT_BLOB_GRACE_SECONDS, DEFAULT_BLOB_THRESHOLD, DEFAULT_RETENTION_SECONDS

DEFAULT_REDIS_URL = "redis://127.0.0.1:6379/0"


class Settings(BaseSettings):
    model_config = SettingsConfigDict(
        env_prefix="ORCHESTRATOR_",
        env_ignore_empty=True,
        frozen=True,
        hide_input_in_errors=True,
        allow_inf_nan=False,
    )

    redis_url: str | None = Field(None, repr=False, description="The Redis that holds runs and queues.")
    app: str | None = Field(None, description="The module with the graphs: a dotted name or a file.")
    namespace: str = Field(
        "orchestrator", pattern=r"^[A-Za-z0-9_.-]{1,64}$", description="The prefix of every key and channel."
    )
    min_replicas: int = Field(
        0, ge=0, description="How many replicas of Redis must have a write before it counts."
    )
    lease_seconds: float = Field(10, gt=0, description="How long a silent process keeps its work.")
    window: int = Field(32, ge=1, description="How many tasks one run may have waiting in a queue.")
    retention_seconds: float = Field(
        DEFAULT_RETENTION_SECONDS, gt=0, description="How long a finished run is kept."
    )
    callback_seconds: float = Field(5, gt=0, description="The time limit of a condition or a merger.")
    concurrency: int = Field(16, ge=1, description="How many tasks a worker runs at once.")
    queues: str = Field("default", pattern=r"[^\s,]", description="The queues to serve, comma-separated.")
    pool: Literal["threads", "prefork"] = Field("threads", description="What a worker runs tasks in.")
    task_events: bool = Field(True, description="Whether workers send the task events that Flower shows.")
    blob_url: str | None = Field(
        None, description="Where large values go: file:///folder or s3://bucket/prefix."
    )
    blob_threshold: int = Field(
        DEFAULT_BLOB_THRESHOLD, description="The bytes above which a value goes there."
    )
    blob_grace_seconds: float = Field(
        DEFAULT_BLOB_GRACE_SECONDS, gt=0, description="How long a blob is kept once nothing needs it."
    )
    webhook_prefixes: str | None = Field(
        None, repr=False, description="The URL prefixes to which webhooks may go, comma-separated."
    )
    webhook_secret: str | None = Field(
        None, repr=False, description="The secret with which workers sign webhooks, or several."
    )
    cors_origins: str | None = Field(
        None, description="The origins whose pages may call the HTTP API, comma-separated."
    )
    user_allow: str | None = Field(
        None, description="The options and actions that the role user gets too, comma-separated."
    )
    max_body_bytes: int = Field(limits.HTTP_BODY_BYTES, ge=1, description="The largest body of a request.")
    max_streams: int = Field(limits.HTTP_STREAMS, ge=1, description="How many streams a server keeps open.")
    max_tenant_streams: int = Field(
        limits.HTTP_TENANT_STREAMS, ge=1, description="How many of those one tenant's callers may have."
    )
    requests_per_minute: int = Field(
        limits.HTTP_REQUESTS_PER_MINUTE, ge=1, description="How many requests a server takes from one caller."
    )
    heartbeat_seconds: float = Field(15, gt=0, description="The time between a stream's heartbeats.")
    flower_url: str | None = Field(None, description="Where Flower is, for the console's link to it.")
    metrics_port: int | None = Field(
        None, ge=0, le=65535, description="The port for /metrics, /healthz and /readyz. Without one, none."
    )
    metrics_address: str = Field("127.0.0.1", description="The address on which to serve them.")
    log_level: Literal["debug", "info", "warning", "error"] = Field("info", description="The least to log.")
    log_format: Literal["auto", "json", "text"] = Field(
        "auto", description="The form of logs: auto is text on a terminal and JSON elsewhere."
    )

    @classmethod
    def read(cls, **given: Any) -> Settings:
        """What is given and not None, over the environment. A bad value raises `OrchestratorError`."""
        try:
            return cls(**{name: value for name, value in given.items() if value is not None})
        except ValidationError as error:
            problems = [(str(problem["loc"][0]), problem["msg"]) for problem in error.errors()]
            raise OrchestratorError(
                " ".join(f"{flag(name)} ({variable(name)}): {problem}." for name, problem in problems)
            ) from None

    @property
    def url(self) -> str:
        return self.redis_url or DEFAULT_REDIS_URL

    @property
    def allowed_webhooks(self) -> tuple[str, ...]:
        return tuple((self.webhook_prefixes or "").replace(",", " ").split())

    def environment(self) -> dict[str, str]:
        """The variables that give another process these settings."""
        return {variable(name): str(value) for name, value in self.model_dump(exclude_none=True).items()}


def flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def variable(name: str) -> str:
    return "ORCHESTRATOR_" + name.upper()

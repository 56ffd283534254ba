"""Settings. Each is a command-line flag and an `ORCHESTRATOR_*` variable."""

from __future__ import annotations

from pydantic import Field
from pydantic_settings import BaseSettings, SettingsConfigDict

DEFAULT_REDIS_URL = "redis://127.0.0.1:6379/0"


class Settings(BaseSettings):
    model_config = SettingsConfigDict(env_prefix="ORCHESTRATOR_", frozen=True, hide_input_in_errors=True)

    redis_url: str | None = Field(None, repr=False)
    app: str | None = None
    namespace: str = Field("orchestrator", pattern=r"^[A-Za-z0-9_.-]{1,64}$")
    lease_seconds: float = Field(10, gt=0)
    window: int = Field(32, ge=1)
    retention_seconds: float = Field(7 * 24 * 3600, gt=0)
    callback_seconds: float = Field(5, gt=0)

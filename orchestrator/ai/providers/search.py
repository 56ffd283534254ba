"""`WebSearch`: the search that a provider runs itself."""

from __future__ import annotations

from pydantic import BaseModel, ConfigDict, Field

from orchestrator import register_type


@register_type
class WebSearch(BaseModel):
    """For `server_tools`. `limit` is the most results of one search: ARK obeys it, and OpenAI has none.

    Other keywords go to the provider as fields of the tool, such as `user_location`.
    """

    model_config = ConfigDict(extra="allow")

    limit: int | None = Field(default=None, ge=1, le=50)

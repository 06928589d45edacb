"""What OpenAI's two APIs share: the client, and the settings that reasoning rules out."""

from __future__ import annotations

import os
from collections.abc import Mapping
from typing import Any

from agentfootprint.models.errors import AuthenticationFailed
from agentfootprint.models.protocol import Request

from . import schemas
from .http_adapter import HttpAdapter

OPENAI_URL = "https://api.openai.com/v1"
_SAMPLING = ("temperature", "top_p", "top_logprobs", "logprobs", "presence_penalty", "frequency_penalty")
_ACCOUNT_HEADERS = {"OpenAI-Organization": "OPENAI_ORG_ID", "OpenAI-Project": "OPENAI_PROJECT_ID"}


def _account_headers() -> dict[str, str]:
    """The headers that the SDK would take from the environment."""
    lines = [line.partition(":") for line in os.environ.get("OPENAI_CUSTOM_HEADERS", "").split("\n")]
    named = {header: os.environ[name] for header, name in _ACCOUNT_HEADERS.items() if name in os.environ}
    return named | {name.strip(): value.strip() for name, colon, value in lines if colon}


class OpenAIAdapter(HttpAdapter):
    sdk = extra = "openai"
    vendor: str | None = "openai"
    key_variable = "OPENAI_API_KEY"

    def locate(self) -> None:
        """Set the address, the key and the account's headers."""
        self.base_url = self.base_url or os.environ.get("OPENAI_BASE_URL") or OPENAI_URL
        self.api_key = self.api_key or os.environ.get(self.key_variable)
        self.needs_key = self.base_url.rstrip("/") == OPENAI_URL
        self.account_headers = _account_headers()

    def make_client(self, sdk: Any) -> Any:
        if self.needs_key and not self.api_key:
            raise AuthenticationFailed(f"there is no key. Set {self.key_variable}, or pass api_key=.")
        key = self.api_key or "unused"
        # The SDK reads the environment now, which may hold another agent's account or another service's.
        headers = dict.fromkeys(_account_headers(), sdk.omit) | {"Authorization": f"Bearer {key}"}
        return sdk.AsyncOpenAI(
            api_key=key,
            admin_api_key="",
            base_url=self.base_url,
            default_headers=headers | self.account_headers,
        )

    def accepted_effort(self, holder: dict[str, Any], name: str) -> bool:
        """Drop the effort and sampling settings that the model refuses. Returns whether it will reason."""
        reasoning = self.row.reasoning
        if self.row.family != "gpt":
            return False
        if reasoning == "never" or (reasoning == "always" and holder.get(name) == "none"):
            self.leave_out(holder, [name], "with this value")
        reasons = holder[name] != "none" if holder.get(name) else reasoning in ("default", "always")
        if reasons:
            self.leave_out(self.settings, _SAMPLING, "while it reasons")
        return reasons

    def fields(self, request: Request, has_tools: bool) -> dict[str, Any]:
        fields = {"model": self.model, "stream": True, **self.settings}
        fields.pop("tools", None)
        if not has_tools:
            fields.pop("tool_choice", None)
            fields.pop("parallel_tool_calls", None)
        return fields

    def output_format(self, schema: Mapping[str, Any]) -> dict[str, Any]:
        closed = schemas.strict(schema, recursion=True)
        return {"name": "output", "schema": closed or schemas.as_object(schema), "strict": closed is not None}

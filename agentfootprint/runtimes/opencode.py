"""OpenCode, through `opencode acp`."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from pydantic import Field, field_validator

from .acp import AcpRuntime
from .merging import merged


class OpenCode(AcpRuntime):
    kind = "opencode"

    permission: dict[str, Any] = Field(default={})
    """OpenCode's rules, such as `{"edit": "ask", "bash": "ask"}`. By its own default, both are allowed."""
    config: dict[str, Any] = Field(default={}, repr=False)
    """Settings as in `opencode.json`."""

    @field_validator("model")
    @classmethod
    def _names_its_provider(cls, model: str | None) -> str | None:
        if model and "/" not in model:
            raise ValueError("write it as provider/model")
        return model

    def launch(self, scratch: Path) -> tuple[Sequence[str], dict[str, str]]:
        config: dict[str, Any] = {"permission": self.permission}
        if self.model:
            provider, _, model = self.model.partition("/")
            access = {"baseURL": self.base_url, "apiKey": self.api_key and self.api_key.get_secret_value()}
            options = {name: value for name, value in access.items() if value}
            config |= {
                "model": self.model,
                "provider": {provider: {"options": options, "models": {model: {}}}},
            }
        if self.instructions:
            (scratch / "instructions.md").write_text(self.instructions, "utf-8")
            config["instructions"] = [str(scratch / "instructions.md")]
        environment = self.environment(OPENCODE_CONFIG_CONTENT=json.dumps(merged(config, self.config)))
        command = self.command("opencode", environment, install="npm install -g opencode-ai")
        return [*command, "acp"], environment

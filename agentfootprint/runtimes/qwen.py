"""Qwen Code, through `qwen --acp`. Its Python SDK fails on any record over 64 KiB, such as a large edit."""

from collections.abc import Sequence
from pathlib import Path
from typing import Literal

from .acp import AcpRuntime


class QwenCode(AcpRuntime):
    kind = "qwen"

    approval_mode: Literal["plan", "default", "auto-edit", "auto", "yolo"] | None = None

    def launch(self, scratch: Path) -> tuple[Sequence[str], dict[str, str]]:
        environment = self.environment(OPENAI_API_KEY=self.api_key, OPENAI_BASE_URL=self.base_url)
        flags = {
            "model": self.model,
            "append-system-prompt": self.instructions,
            "approval-mode": self.approval_mode,
            "auth-type": "openai" if self.api_key else None,
        }
        command = self.command("qwen", environment, install="npm install -g @qwen-code/qwen-code")
        given = [f"--{name}={value}" for name, value in flags.items() if value]
        return [*command, "--acp", *given], environment

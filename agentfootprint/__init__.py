"""Agents that record why, resume without acting twice, and keep the prompt cache warm."""

from importlib import import_module
from typing import TYPE_CHECKING

from footprint import (
    ApprovalPause,
    Approve,
    Completed,
    Conflict,
    DamagedRecord,
    Denied,
    Deny,
    Diverged,
    Event,
    Flowchart,
    FootprintError,
    Handle,
    Identity,
    InDoubtPause,
    InMemoryStore,
    InvalidAnswer,
    InvalidChart,
    InvalidUsage,
    InvalidValue,
    Limits,
    MissingExtra,
    MissingKey,
    NotDone,
    NotFound,
    OutcomeUnknown,
    Pause,
    QuestionPause,
    ReadOnly,
    Recorder,
    Reducer,
    Retry,
    RunFailed,
    Scope,
    Store,
    StoreError,
    Usage,
    WriteClash,
)

from .agent import Agent, LLMCall
from .builder import AgentBuilder
from .context.context import Context
from .context.injection import Injection, Trigger, fact, instruction, skill, steering
from .messages import File, Image, Message, ToolCall
from .models.mock import mock, tool_call
from .models.protocol import CacheStrategy, Capabilities, Price, Provider, Reply, Request
from .models.resilience import resilient, with_fallback, with_retry
from .models.router import router
from .output import Revise
from .result import Result, Trace
from .runnable import Runnable
from .tools import Tool, ToolError, ToolProvider, tool

if TYPE_CHECKING:
    from .compositions import Conditional, Loop, Parallel, Sequence
    from .models.text_tools import with_text_tools
    from .phases import Phases, SideQuest
else:
    _LOADED_ON_USE = {
        **dict.fromkeys(("Conditional", "Loop", "Parallel", "Sequence"), ".compositions"),
        **dict.fromkeys(("Phases", "SideQuest"), ".phases"),
        "with_text_tools": ".models.text_tools",
    }

    def __getattr__(name):
        if name not in _LOADED_ON_USE:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(_LOADED_ON_USE[name], __name__), name)

    def __dir__():
        return __all__


__all__ = [
    "Agent",
    "AgentBuilder",
    "ApprovalPause",
    "Approve",
    "CacheStrategy",
    "Capabilities",
    "Completed",
    "Conditional",
    "Conflict",
    "Context",
    "DamagedRecord",
    "Denied",
    "Deny",
    "Diverged",
    "Event",
    "File",
    "Flowchart",
    "FootprintError",
    "Handle",
    "Identity",
    "Image",
    "InDoubtPause",
    "InMemoryStore",
    "Injection",
    "InvalidAnswer",
    "InvalidChart",
    "InvalidUsage",
    "InvalidValue",
    "LLMCall",
    "Limits",
    "Loop",
    "Message",
    "MissingExtra",
    "MissingKey",
    "NotDone",
    "NotFound",
    "OutcomeUnknown",
    "Parallel",
    "Pause",
    "Phases",
    "Price",
    "Provider",
    "QuestionPause",
    "ReadOnly",
    "Recorder",
    "Reducer",
    "Reply",
    "Request",
    "Result",
    "Retry",
    "Revise",
    "RunFailed",
    "Runnable",
    "Scope",
    "Sequence",
    "SideQuest",
    "Store",
    "StoreError",
    "Tool",
    "ToolCall",
    "ToolError",
    "ToolProvider",
    "Trace",
    "Trigger",
    "Usage",
    "WriteClash",
    "fact",
    "instruction",
    "mock",
    "resilient",
    "router",
    "skill",
    "steering",
    "tool",
    "tool_call",
    "with_fallback",
    "with_retry",
    "with_text_tools",
]

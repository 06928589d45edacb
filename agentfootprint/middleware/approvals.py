"""Who may use which tools, which calls need approval, and who gives it."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Collection, Mapping, Sequence
from fnmatch import fnmatchcase
from itertools import combinations
from typing import TYPE_CHECKING, Any, NoReturn

from footprint import Approve, Deny, Event, Identity, InvalidUsage
from footprint.frozen import plain
from footprint.threads import resolved

from ..context.compaction.fetch import FETCH
from ..context.context import Context, with_context
from ..context.injection import Injection
from ..messages import ToolCall
from ..tools import Tool, ToolError
from .hooks import Hook, Next, ToolContext

if TYPE_CHECKING:
    from ..builder import AgentBuilder

Rule = bool | Callable[[Identity], object]
_NOT_PERMITTED = "not permitted"


class PermissionGranted(Event, type="permission.grant"):
    """A callback approved a call in place of a person."""

    name: str
    call_id: str
    edited: bool


class Permissions:
    nested = True

    def __init__(self, rules: Mapping[str, Rule]) -> None:
        self._rules = dict(rules)

    def attach(self, builder: AgentBuilder[Any, Any]) -> None:
        _warn_of_typos("permissions", self._rules, builder)
        builder.injections[:] = map(self._hidden_unless_allowed, builder.injections)

    async def tool(self, ctx: ToolContext[Any], next: Next) -> Any:
        if not _got_through(ctx) and not await self._allows(ctx, ctx.tool):
            _refuse(ctx)
        return await next()

    async def _allows(self, ctx: Context[Any], tool: Tool) -> bool:
        """A renamed tool's own name can refuse it, and never grants: that rule may mean its namesake."""
        for pattern, rule in self._rules.items():
            if _matches(tool, pattern):
                if not (await resolved(rule(ctx.identity)) if callable(rule) else rule):
                    return False
                if fnmatchcase(tool.name, pattern):
                    return True
        return _is_built_in(ctx, tool)

    def _hidden_unless_allowed(self, given: Injection[Any]) -> Injection[Any]:
        if given.kind != "tool" or not given.is_fixed:
            return given
        tool = given.tools[0]
        rules = (rule for pattern, rule in self._rules.items() if _matches(tool, pattern))
        if next(rules, tool is FETCH) is True:
            return given

        async def allowed(ctx: Context[Any]) -> bool:
            return await self._allows(ctx, tool)

        return Injection(given.id, tools=given.tools, trigger=allowed, cache="always", kind="tool")


def permissions(rules: Mapping[str, Rule]) -> Permissions:
    """Map names of tools, or patterns such as "admin_*", to True, False or a function of the identity.

    The first match counts, and a tool that matches none is denied.
    """
    if not isinstance(rules, Mapping) or not all(
        isinstance(pattern, str) and (isinstance(rule, bool) or callable(rule))
        for pattern, rule in rules.items()
    ):
        raise InvalidUsage('permissions() takes rules such as {"refund": lambda who: ..., "*": True}.')
    for earlier, later in combinations(rules, 2):
        if earlier == "*" or (_is_name(later) and fnmatchcase(later, earlier)):
            raise InvalidUsage(f"The first match counts, so put the rule for {later!r} before {earlier!r}.")
    return Permissions(rules)


def _got_through(ctx: ToolContext[Any]) -> bool:
    """Whether a resumed call has begun to act, so that it is too late to refuse it."""
    scope, run = ctx.state, ctx.state.frame.run
    if run.replay or not (ahead := scope.unreached()):
        return False
    begun = (run.past.effects[path].begin for path in ahead if path in run.past.effects)
    return f"{scope.path}/!tool.start" in run.past.notes or any(begin.kind == "tool" for begin in begun)


def _refuse(ctx: ToolContext[Any]) -> NoReturn:
    """Inner hooks may have taken steps while the call was still allowed. The run now goes past those."""
    scope = ctx.state
    earlier = scope.frame.run.past.notes.get(f"{scope.path}/!permission.deny")
    is_again = earlier and earlier.data["reason"] == _NOT_PERMITTED
    skipped = earlier.data.get("skipped", []) if earlier and is_again else scope.unreached()
    for path in skipped:
        scope.take(path)
    facts = {"name": ctx.name, "call_id": ctx.call_id, "reason": _NOT_PERMITTED}
    scope.note("permission.deny", plain({**facts, "skipped": skipped} if skipped else facts))
    raise ToolError(f"This user may not use {ctx.name}, so it was not run.")


def _matches(tool: Tool, pattern: str) -> bool:
    return any(fnmatchcase(name, pattern) for name in (tool.name, tool.own_name) if name)


def _is_built_in(ctx: Context[Any], tool: Tool) -> bool:
    """These only bring text into the prompt. Another tool may have the name of one that the agent lacks."""
    if tool.name != "read_skill":
        return tool is FETCH
    return any(each.trigger.description is not None for each in ctx.state.frame.plan.spec.composer.injections)


def _is_name(pattern: str) -> bool:
    return not set(pattern) & set("*?[")


def _warn_of_typos(guard: str, patterns: Collection[str], builder: AgentBuilder[Any, Any]) -> None:
    """Not an error, since the name may be that of a tool which only a server or a sub-agent knows."""
    from difflib import get_close_matches

    names = {tool.name for injection in builder.injections for tool in injection.tools}
    for pattern in filter(_is_name, set(patterns) - names):
        for meant in get_close_matches(pattern.lower(), names - set(patterns), 1, 0.85):
            message = f"{guard}() names {pattern!r}, which {builder.name!r} lacks. Did you mean {meant!r}?"
            warnings.warn(message, stacklevel=4)


class ApprovalPolicy:
    nested = True

    def __init__(self, patterns: Sequence[str], when: Callable[..., Any] | None) -> None:
        self.patterns, self.when = patterns, when

    def attach(self, builder: AgentBuilder[Any, Any]) -> None:
        _warn_of_typos("require_approval", self.patterns, builder)

    async def tool(self, ctx: ToolContext[Any], next: Next) -> Any:
        matches = any(_matches(ctx.tool, pattern) for pattern in self.patterns)
        if (matches if self.patterns else not _is_built_in(ctx, ctx.tool)) and await self._applies(ctx):
            ctx.approval, ctx.demanded_at = True, min(ctx.demanded_at, _depth(ctx, self.tool))
        return await next()

    async def _applies(self, ctx: ToolContext[Any]) -> bool:
        if self.when is None:
            return True
        try:
            args = ctx.tool.named(ctx.tool.validate(ctx.args))
        except ValueError:  # it will be rejected, unless a later hook mends it
            return True
        return bool(await self.when(ctx, args))


def require_approval(*tools: str, when: Callable[..., object] | None = None) -> ApprovalPolicy:
    """Pause before the tools that match these patterns (all, if none is given) where `when` holds.

    `when(args)` or `when(ctx, args)` gets validated arguments. A tool's own `approval=` still applies.
    """
    if not all(isinstance(name, str) for name in tools) or not (when is None or callable(when)):
        raise InvalidUsage('Use require_approval("name", "pattern_*", when=lambda args: ...).')
    return ApprovalPolicy(tools, when and with_context(when))


class Approver:
    def __init__(self, decide: Callable[..., Any]) -> None:
        self.decide = decide

    async def tool(self, ctx: ToolContext[Any], next: Next) -> Any:
        async def decide(name: str, args: Mapping[str, Any]) -> Any:
            verdict = _verdict(await self.decide(ctx, ToolCall(name, args, ctx.call_id)), ctx)
            if verdict and verdict[0] == "approve":
                ctx.emit(
                    PermissionGranted.type, name=name, call_id=ctx.call_id, edited=verdict[1] is not None
                )
            return verdict

        async def approver() -> Any:
            verdict = earlier and await earlier()
            if verdict or _depth(ctx, self.tool) > ctx.demanded_at:
                return verdict
            return await ctx.once("approver", decide, ctx.name, ctx.args, read_only=True)

        earlier, ctx.approver = ctx.approver, approver
        try:
            return await next()
        finally:
            ctx.approver = earlier


def approve_with(fn: Callable[..., object]) -> Approver:
    """Answer approvals in code. `fn(call)` or `fn(ctx, call)` may be async, and its answer is recorded.

    It returns True, False, `Approve(args=...)` or `Deny(reason)`; or None, to pause for a person.
    """
    if not callable(fn):
        raise InvalidUsage(f"approve_with() takes a function of the call, not {fn!r:.80}.")
    return Approver(with_context(fn))


def _depth(ctx: ToolContext[Any], hook: Hook) -> int:
    """That of the outermost agent whose use of this hook covers the call."""
    frame = ctx.state.frame
    users = (f for f in frame.chain() if ("tool", hook) in getattr(f.plan.spec, "nested", ()))
    return min((user.depth for user in users), default=frame.depth)


def _verdict(answer: object, ctx: ToolContext[Any]) -> Any:
    match answer:
        case None:
            return None
        case True | Approve(None):
            return ["approve", None]
        case False:
            return ["deny", ""]
        case Deny(reason):
            return ["deny", str(reason)]
        case Approve(given):
            try:
                ctx.tool.validate(args := plain(given))
            except ValueError as error:
                raise InvalidUsage(f"The approver gave {ctx.name} invalid arguments: {error}.") from None
            return ["approve", args]
    raise InvalidUsage(
        f"An approver returns True, False, Approve(args=...), Deny(reason) or None, not {answer!r:.80}."
    )

"""An administrator's work: edit the policy, see what the change allows and stops, set it, and go back."""

import tomli_w
from starlette.responses import Response

from fastapi_governed_memory.console.context import PageContext
from fastapi_governed_memory.console.rendering import spell_out_invisible
from governed_memory import Conflict, NotFound, Policy, PolicyError, Trust, load_policy
from governed_memory.adapting import parse_policy, policy_changes, policy_warnings
from governed_memory.types import PolicyVersion

# Common names that the page asks the policy about, besides those that it lists.
_SOURCES = ("user", "system", "agent", "reviewed", "import", "unguarded", "email", "web")
_EDITED = "Nothing was set, since the text had changed after its check. This is what it would do now."


def show(ctx: PageContext) -> Response:
    history = ctx.admin.policy_history()
    policy = _policy_of(ctx, history[-1] if history else None)
    sources = dict.fromkeys([*policy.sources.levels, *_SOURCES])
    return ctx.render(
        "policy",
        policy=policy,
        levels={
            level: [name for name in sources if policy.trust_in_origin(name) is level] for level in Trust
        },
        history=history[::-1],
        toml=_text_of(ctx, history[-1] if history else None),
    )


def check(ctx: PageContext) -> Response:
    """Preview the typed policy or an earlier `version`, of which 0 is the application's own."""
    history = ctx.admin.policy_history()
    if "version" in ctx.form:
        if (number := ctx.number("version")) > len(history):
            raise NotFound("The policy has no such version.")
        version = history[number - 1] if number else None
        removes, toml = version is None or version.settings is None, _text_of(ctx, version)
        policy = _policy_of(ctx, version)
    elif "base" in ctx.form:
        removes, toml = False, _typed(ctx)
        policy = parse_policy(toml)
    else:
        return ctx.redirect("/policy")
    return ctx.render(
        "policy_check",
        toml=toml,
        removes=removes,
        checked=policy.hash,
        changes=policy_changes(_policy_of(ctx, history[-1] if history else None), policy),
        warnings=policy_warnings(policy),
        latest=len(history),
        overtaken_by=history[ctx.number("base") :] if "base" in ctx.form else [],
    )


def store(ctx: PageContext) -> Response:
    """Set only what was previewed, and only over the version that it was compared with."""
    removes, again = ctx.is_ticked("remove"), ctx.fields(("toml", "base", "note"))
    # An empty policy is a real one, so a form that lacks the field must not pass for it.
    if not (removes or "toml" in ctx.form):
        raise PolicyError("The form has no policy in it.")
    toml, base = None if removes else _typed(ctx), ctx.number("base")
    try:
        policy = None if toml is None else parse_policy(toml)
    except PolicyError:
        return ctx.turn_to("/policy/check", check, again | {"base": str(base)})
    if policy is not None and policy.hash != ctx.field("checked"):
        return ctx.turn_to("/policy/check", check, again | {"base": str(base), "alert": _EDITED})
    try:
        ctx.admin.set_policy(policy, toml=toml, note=ctx.text("note"), if_version=base)
    except Conflict:
        latest = next(iter(ctx.admin.policy_history()[-1:]), None)
        # The same change again, as after a double click, is no conflict.
        if latest is None or (latest.toml, latest.settings is None) != (toml, removes):
            again |= {"base": str(base), "alert": "Nothing was set.", **({"version": "0"} if removes else {})}
            return ctx.turn_to("/policy/check", check, again)
    return ctx.redirect("/policy", notice="This is now the policy in force.")


def _typed(ctx: PageContext) -> str:
    return ctx.field("toml").removeprefix("\ufeff").replace("\r\n", "\n")


def _policy_of(ctx: PageContext, version: PolicyVersion | None) -> Policy:
    return ctx.memory.policy if version is None or version.settings is None else load_policy(version.settings)


def _text_of(ctx: PageContext, version: PolicyVersion | None) -> str:
    """A version as TOML, with invisible characters as escapes that read back the same."""
    policy, toml = _policy_of(ctx, version), version.toml if version else None
    # In a literal string an escape would not read back, so such a text loses its comments.
    if toml is None or parse_policy(_escaped(toml)).hash != policy.hash:
        toml = tomli_w.dumps(policy.model_dump(mode="json", exclude_defaults=True))
    return _escaped(toml)


def _escaped(toml: str) -> str:
    return spell_out_invisible(toml.replace("\r\n", "\n"), "\\U{:08X}".format, keep="\n\t")

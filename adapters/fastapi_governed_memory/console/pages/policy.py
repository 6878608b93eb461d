"""The policy in force, and changing it: first checked and compared, then set."""

import tomllib
from difflib import unified_diff

import tomli_w
from starlette.responses import Response

from fastapi_governed_memory.console.text import respelled
from fastapi_governed_memory.console.visits import Visit
from governed_memory import Policy, PolicyError, Trust, load_policy

# Only names to ask the policy about: what it says of each is never assumed.
_SOURCES = ("user", "system", "agent", "reviewed", "import", "unguarded", "email", "web")
_ACTIONS = ("refund", "send_email", "escalate")


def show(visit: Visit) -> Response:
    policy = visit.admin.policy()
    sources = dict.fromkeys([*policy.sources.levels, *_SOURCES])
    return visit.page(
        "policy",
        policy=policy,
        levels={
            level: [name for name in sources if policy.trust_in_origin(name) is level] for level in Trust
        },
        actions={name: policy.action_rule(name) for name in (*policy.actions, *_ACTIONS)},
        toml=_toml(policy),
    )


def check(visit: Visit) -> Response:
    current, typed = _toml(visit.admin.policy()), _toml(_typed(visit))
    changes = list(unified_diff(current.splitlines(), typed.splitlines(), lineterm=""))[2:]
    return visit.page("policy_check", toml=typed, changes=changes)


def store(visit: Visit) -> Response:
    visit.admin.set_policy(_typed(visit))
    return visit.redirect("/policy?changed")


def remove(visit: Visit) -> Response:
    visit.admin.set_policy(None)
    return visit.redirect("/policy?changed")


def _typed(visit: Visit) -> Policy:
    # An empty policy is a real one, so a form that lacks the field must not pass for it.
    if "toml" not in visit.form:
        raise PolicyError("The form has no policy in it.")
    try:
        settings = tomllib.loads(visit.field("toml").removeprefix("\ufeff"))
    except (ValueError, RecursionError) as error:
        raise PolicyError(f"The policy is not valid TOML: {error}.") from None
    return load_policy(settings)


def _toml(policy: Policy) -> str:
    """TOML's own escapes make hidden characters visible, and read back as the same policy."""
    settings = policy.model_dump(mode="json", exclude_defaults=True)
    return respelled(tomli_w.dumps(settings), "\\U{:08X}".format, keep="\n")

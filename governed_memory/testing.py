"""Test cases for a policy: what a conversation saw, the call that it makes, and the verdict to expect."""

import os
import tomllib
from pathlib import Path
from typing import Any, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError, model_validator

from governed_memory.agents.guard import ToolCall, ToolGuard
from governed_memory.errors import InvalidInput
from governed_memory.kernel.decisions import Decision, Rule, Verdict
from governed_memory.kernel.principal import Principal
from governed_memory.memory import GovernedMemory
from governed_memory.policies import PolicySource

__all__ = ["Case", "load_cases"]


class _Table(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)


class _Seen(_Table):
    """What the user typed, text from a source, or a tool's result and the arguments that it was given."""

    user: str | None = None
    source: str | None = None
    text: str | None = None
    tool: str | None = None
    arguments: dict[str, Any] | None = None
    result: Any = None

    @model_validator(mode="after")
    def _has_one_form(self) -> Self:
        given = self.model_fields_set
        forms = {"user": set[str](), "source": {"text"}, "tool": {"arguments", "result"}}
        if not any(first in given and given <= {first, *rest} for first, rest in forms.items()):
            raise ValueError("give user; or source and text; or tool, with arguments and result")
        return self


class Case(_Table):
    """One case of a cases file. Its `str` is its name, for pytest's `ids=str`."""

    name: str
    seen: tuple[_Seen, ...] = ()
    call: str = Field(min_length=1)
    arguments: dict[str, Any] = {}
    roles: tuple[str, ...] = ()
    purpose: str | None = None
    verdict: Verdict
    rule: Rule | None = None

    def __str__(self) -> str:
        return self.name

    def check(self, policy: PolicySource) -> None:
        """Raise AssertionError, with the gate's reason, unless the policy gives the expected verdict."""
        __tracebackhide__ = True
        if failure := self.failure(policy):
            raise AssertionError(f"{self.name}: {failure}")

    def failure(self, policy: PolicySource) -> str | None:
        """Play the case in a throwaway memory, and say how the outcome differs. None if it does not."""
        with GovernedMemory(":memory:", policy=policy) as memory:
            chat = memory.conversation(Principal("user", roles=self.roles, purpose=self.purpose))
            for seen in self.seen:
                if seen.user is not None:
                    chat.observe("user", text=seen.user)
                elif seen.tool is None:
                    chat.observe(seen.source, text=seen.text)
                else:
                    if seen.arguments is not None:
                        earlier = ToolGuard(chat).before_call(ToolCall(seen.tool, seen.arguments))
                        if _verdict(earlier) is not Verdict.ALLOW:
                            return f"The earlier call to {seen.tool} would not run. {earlier.reason}"
                    chat.observe(tool=seen.tool, result=seen.result)
            decision = chat.authorize(self.call, self.arguments)
        if _verdict(decision) is self.verdict and self.rule in (None, decision.rule):
            return None
        expected = f"{self.verdict} [{self.rule}]" if self.rule else str(self.verdict)
        return f"Expected {expected}, and got {_verdict(decision)} [{decision.rule}]. {decision.reason}"


class _File(_Table):
    cases: list[Case] = Field(min_length=1)


def load_cases(path: str | os.PathLike[str]) -> list[Case]:
    """Read the `[[cases]]` of a TOML file. Raises InvalidInput if there are none, or one is malformed."""
    try:
        return _File.model_validate(tomllib.loads(Path(path).read_text(encoding="utf-8-sig"))).cases
    except OSError as error:
        raise InvalidInput(f"{path} cannot be read: {error.strerror}. Check the path.") from error
    except (tomllib.TOMLDecodeError, UnicodeDecodeError, RecursionError) as error:
        raise InvalidInput(f"{path} is not valid TOML in UTF-8: {error}.") from None
    except ValidationError as error:
        problems = (f"{'.'.join(map(str, each['loc']))}: {each['msg']}." for each in error.errors())
        raise InvalidInput(f"{path} is not valid. {' '.join(problems)}") from None


def _verdict(decision: Decision) -> Verdict:
    """The verdict without monitor mode, so that a policy can be tested before it is enforced."""
    return decision.would or decision.verdict

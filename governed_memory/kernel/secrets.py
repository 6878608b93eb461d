"""Which kinds of sensitive data are masked in the text that this library puts before a model."""

from governed_memory.kernel.policy import Policy

# Whoever learns one of these can misuse it, and a model repeats what it is shown. An e-mail address, a phone
# number or an allergy is what an assistant is asked to remember, so those kinds are only labelled.
_SECRETS = frozenset({"credential", "card", "iban", "us_ssn", "cn_id"})


def masked_kinds(policy: Policy) -> frozenset[str]:
    """Secrets and account numbers, and every kind that the policy now refuses to store as it is.

    Monitor mode masks too, since enforcing later cannot take back what a model was shown.
    """
    unstorable = {kind for kind, handling in policy.sensitive.kinds.items() if handling in ("redact", "deny")}
    return (_SECRETS | unstorable) - policy.sensitive.ignored

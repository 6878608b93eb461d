"""Bearer tokens from an OpenID Connect issuer."""

import threading
import time
from collections.abc import Mapping, Sequence
from typing import Any
from urllib.parse import urlsplit

import jwt

from governed_memory import ClaimMapping, GovernedMemoryError, IdentityError, InvalidInput, Throttled
from governed_memory.types import Grant

_ASYMMETRIC = {f"{family}{bits}" for family in ("RS", "PS", "ES") for bits in (256, 384, 512)} | {"EdDSA"}
_LOOPBACK = ("localhost", "127.0.0.1", "::1")
_LEEWAY_SECONDS = 30
_FETCH_SECONDS = 5
_BACKOFF_SECONDS = 10
_LOOK_AGAIN_SECONDS = 2
_ID_TOKEN_CLAIMS = ("nonce", "at_hash", "c_hash", "s_hash")


class _IssuerKeys(jwt.PyJWKClient):
    """The issuer's public keys. It backs off after a failed fetch, so a dead issuer ties up no threads."""

    def __init__(self, url: str, algorithms: Sequence[str]) -> None:
        super().__init__(url, timeout=_FETCH_SECONDS)
        self._rsa_algorithm = next((name for name in algorithms if name.startswith(("RS", "PS"))), "RS256")
        self._retry_at = self._look_again_at = float("-inf")
        self._missing: str | None = None
        self._looking = threading.Lock()

    def get_signing_key(self, kid: str) -> jwt.PyJWK:
        """Look for an unknown key at once. PyJWT would refuse a new one for 30 seconds after any fetch."""
        was_cached = bool(self.jwk_set_cache and self.jwk_set_cache.get())
        if key := self.match_kid(self.get_signing_keys(), kid):
            return key
        with self._looking:
            # Another request may have fetched it meanwhile.
            if key := self.match_kid(self.get_signing_keys(), kid):
                return key
            if time.monotonic() >= self._look_again_at:
                if was_cached and (key := self.match_kid(self.get_signing_keys(refresh=True), kid)):
                    return key
                self._missing, self._look_again_at = kid, time.monotonic() + _LOOK_AGAIN_SECONDS
            elif kid != self._missing:
                # Made-up ids must not flood the issuer, and this token may be good.
                raise Throttled(_LOOK_AGAIN_SECONDS)
        raise jwt.PyJWKClientError("The issuer has no such key.")

    def fetch_data(self) -> Any:
        if time.monotonic() < self._retry_at:
            raise GovernedMemoryError("The issuer's keys could not be fetched a moment ago.")
        try:
            document = super().fetch_data()
        except (jwt.PyJWTError, OSError, ValueError) as error:
            self._retry_at = time.monotonic() + _BACKOFF_SECONDS
            raise GovernedMemoryError(
                f"The issuer's keys cannot be fetched from its JWKS URL: {error}"
            ) from error
        return {"keys": [self._completed(key) for key in document["keys"] if isinstance(key, dict)]}

    @staticmethod
    def match_kid(signing_keys: list[jwt.PyJWK], kid: str | None) -> jwt.PyJWK | None:
        """OpenID Connect asks a token for a `kid` only if the issuer has several keys."""
        if kid is None:
            return signing_keys[0] if len(signing_keys) == 1 else None
        return jwt.PyJWKClient.match_kid(signing_keys, kid)

    def _completed(self, key: dict[str, Any]) -> dict[str, Any]:
        """Fill in `kid` and `alg`. PyJWT drops a key without the first, and assumes RS256 for the second."""
        return {"kid": "unnamed", "alg": self._rsa_algorithm if key.get("kty") == "RSA" else None} | key


class OIDC:
    """Accepts the access tokens that one issuer signed for one audience.

    Args:
        jwks_url: The issuer's public keys. It is the only address that is ever fetched.
        claims: Which claims give the user, the tenant and the roles.
        algorithms: A token's own header never adds to these. An RSA key that states none has the first
            that suits it.
        require_type: Accept only tokens of the type `at+jwt` (RFC 9068), which not every issuer sets.
    """

    def __init__(
        self,
        *,
        issuer: str,
        audience: str,
        jwks_url: str,
        claims: ClaimMapping,
        algorithms: Sequence[str] = ("RS256", "ES256"),
        require_type: bool = False,
    ) -> None:
        if not (issuer and audience and jwks_url):
            raise InvalidInput("OIDC needs an issuer, an audience and the URL of the issuer's JWKS.")
        if not algorithms or not set(algorithms) <= _ASYMMETRIC:
            raise InvalidInput(f"algorithms must be a list of some of {', '.join(sorted(_ASYMMETRIC))}.")
        url = urlsplit(jwks_url)
        if url.scheme != "https" and not (url.scheme == "http" and url.hostname in _LOOPBACK):
            raise InvalidInput("The JWKS URL must be https://, or whoever is on the way could forge tokens.")
        self._issuer, self._audience, self._claims = issuer, audience, claims
        self._algorithms, self._require_type = list(algorithms), require_type
        self._keys = _IssuerKeys(jwks_url, self._algorithms)

    def _authenticate(self, token: str) -> Grant:
        """Raises `IdentityError` for a token that does not verify. It may wait for the issuer's keys."""
        try:
            decoded = jwt.decode_complete(
                token,
                self._keys.get_signing_key_from_jwt(token),
                self._algorithms,
                options={"require": ["exp", "iss", "aud"]},
                issuer=self._issuer,
                audience=self._audience,
                leeway=_LEEWAY_SECONDS,
            )
        except jwt.PyJWTError as error:
            # PyJWT's messages may quote the token.
            raise IdentityError(f"The token was refused ({type(error).__name__}). Get a new one.") from None
        kind = str(decoded["header"].get("typ", "jwt")).lower().removeprefix("application/")
        if kind != "at+jwt" and self._require_type:
            raise IdentityError("The token's type is not at+jwt. Send an access token of that type.")
        if kind != "at+jwt" and (kind != "jwt" or _is_for_another_use(decoded["payload"])):
            raise IdentityError("That is an ID token, a logout token or the like. Send an access token.")
        return self._claims.grant(decoded["payload"])


def _is_for_another_use(claims: Mapping[str, object]) -> bool:
    """Whether the claims of a token with no type of its own show that it is not an access token."""
    # Cognito states the use in the first of these, and Keycloak in the second.
    if (use := claims.get("token_use", claims.get("typ"))) is not None:
        return str(use).lower() not in ("access", "bearer")
    return "events" in claims or any(name in claims for name in _ID_TOKEN_CLAIMS)

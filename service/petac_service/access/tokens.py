"""Tokens, sign-in codes and browser sessions. The table holds only their hashes."""

import hashlib
import hmac
import re
import secrets
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from sqlalchemy import delete, select
from sqlalchemy.orm import Session

from petac_imaging.drafts import draft_of
from petac_imaging.refusal import Refusal
from petac_jobs.settings.loading import mistake
from petac_jobs.site import Site
from petac_jobs.store import audit
from petac_jobs.store.audit import Actor
from petac_jobs.store.tables import Token
from petac_service.access.roles import Role

ADMIN = "admin"
LIFETIME_S = {"code": 86_400, "session": 7 * 86_400}


@dataclass(frozen=True)
class Holder:
    """Whose token a request came with."""

    name: str
    role: Role
    token_sha256: str  # of the token itself, where a code or a session stood in for it


def digest(secret: str) -> str:
    """Return the hash under which a secret is stored."""
    return hashlib.sha256(secret.encode(errors="replace")).hexdigest()


def token_file(site: Site) -> Path:
    """Return where the admin token is kept if the settings give none."""
    return site.settings.data_dir / "token"


def admin_token(site: Site) -> str:
    """Return the token of the settings, or else the one in the data folder, which is made at the first start."""
    if site.settings.token:
        return site.settings.token
    path = token_file(site)
    with site.db.write():  # two gateways that start together must agree
        if not path.exists():
            with draft_of(path) as draft:
                draft.touch(mode=0o600)
                draft.write_text(_new_secret() + "\n", encoding="utf-8")
    if token := path.read_text(encoding="utf-8-sig").strip():
        return token
    raise mistake(f"token: {path} is empty; delete it to have a new token made")


class Keyring:
    """Looks up and issues the secrets of one site."""

    def __init__(self, site: Site) -> None:
        self.site = site
        self.admin = Holder(ADMIN, Role.ADMINISTRATOR, digest(admin_token(site)))

    def holder(self, secret: str, kind: str = "token") -> Holder | None:
        """Return whose secret this is, or None if it is unknown, expired or of another kind."""
        if kind == "token" and hmac.compare_digest(digest(secret), self.admin.token_sha256):
            return self.admin
        with self.site.db.read() as session:
            return self._look_up(session, digest(secret), kind)

    def redeem(self, code: str) -> Holder | None:
        """Use up a sign-in code and return its holder. The link in a log or a browser's history is then worthless."""
        if self.holder(code, "code") is None:
            return None
        with self.site.db.write() as session:
            holder = self._look_up(session, digest(code), "code")
            session.execute(delete(Token).filter_by(sha256=digest(code)))
        return holder

    def issue(self, holder: Holder, kind: str) -> str:
        """Make a sign-in code or a session, which ends with the token that it stands for."""
        secret, now = _new_secret(), time.time()
        entry = Token(sha256=digest(secret), name=holder.name, kind=kind, parent=holder.token_sha256, created_at=now)
        entry.expires_at = now + LIFETIME_S[kind]
        with self.site.db.write() as session:
            session.add(entry)
        return secret

    def end_session(self, secret: str) -> None:
        """Make a browser's session invalid."""
        with self.site.db.write() as session:
            session.execute(delete(Token).filter_by(sha256=digest(secret), kind="session"))

    def _look_up(self, session: Session, sha256: str, kind: str) -> Holder | None:
        entry = session.get(Token, sha256)
        if entry is None or entry.kind != kind or (entry.expires_at or float("inf")) < time.time():
            return None
        if entry.parent == self.admin.token_sha256:
            return self.admin
        if entry.parent:
            return self._look_up(session, entry.parent, "token")
        return Holder(entry.name, Role(entry.role), sha256)


def add_token(site: Site, actor: Actor, name: str, role: Role = Role.SENDER) -> str:
    """Make a named token and return its secret, which is not stored."""
    if not re.fullmatch(r"[\w.@-]{1,64}", name):
        raise Refusal("bad_name", "A token's name has up to 64 letters, digits or any of . @ _ -, and no spaces.")
    secret = _new_secret()
    with site.db.write() as session:
        if name in (ADMIN, audit.PETAC.name) or session.scalar(select(Token).filter_by(name=name, kind="token")):
            raise Refusal("token_exists", f"The name {name} is taken. Choose another, or use `petac token replace`.")
        session.add(Token(sha256=digest(secret), name=name, kind="token", role=role, created_at=time.time()))
        audit.record(session, actor, "token added", detail=f"{name}, {role}")
    return secret


def replace_token(site: Site, actor: Actor, name: str, overlap_s: float, role: Role | None = None) -> str:
    """Give a name a new secret and return it. The former ones keep their role, and work for `overlap_s` more."""
    secret, now = _new_secret(), time.time()
    with site.db.write() as session:
        former = _tokens_named(site, session, name)
        role = role or Role(former[-1].role)
        for token in former:
            token.expires_at = min(token.expires_at or float("inf"), now + overlap_s)
        session.add(Token(sha256=digest(secret), name=name, kind="token", role=role, created_at=now))
        audit.record(session, actor, "token replaced", detail=f"{name}, {role}")
    return secret


def named_tokens(site: Site) -> Sequence[Token]:
    """Return the tokens that `add_token` and `replace_token` made and that still work, by name."""
    valid = select(Token).filter_by(kind="token").where(Token.expires_at.is_(None) | (Token.expires_at > time.time()))
    with site.db.read() as session:
        return session.scalars(valid.order_by(Token.name, Token.created_at)).all()


def revoke_token(site: Site, actor: Actor, name: str, only_replaced: bool = False) -> None:
    """Delete a name's tokens, or only those that have been replaced, with their sign-in codes and sessions."""
    with site.db.write() as session:
        tokens = _tokens_named(site, session, name)
        ended = [token.sha256 for token in tokens if token.expires_at or not only_replaced]
        session.execute(delete(Token).where(Token.sha256.in_(ended) | Token.parent.in_(ended)))
        audit.record(session, actor, "token revoked", detail=f"{name}, replaced" if only_replaced else name)


def _tokens_named(site: Site, session: Session, name: str) -> Sequence[Token]:
    """Return a name's tokens, oldest first, or refuse."""
    if name == ADMIN:
        remedy = f"Change PETAC_TOKEN or delete {token_file(site)}, then restart the gateway."
        raise Refusal("admin_token", f"The {ADMIN} token is not changed by this command. {remedy}")
    if tokens := session.scalars(select(Token).filter_by(name=name, kind="token").order_by(Token.created_at)).all():
        return tokens
    raise Refusal("not_found", f"No token is named {name}. See `petac token list`.")


def _new_secret() -> str:
    return secrets.token_hex(24)

"""The tokens that open the service, and the browsers that signed in with one.

Only digests are stored. A secret is 256 random bits, so a slow hash would add nothing.
"""

import hashlib
import secrets
from datetime import datetime, timedelta
from typing import Literal

from sqlalchemy import delete, select
from sqlalchemy.orm import Session

from warpsmith.errors import BadInput, Conflict, UnknownName, suggestion
from warpsmith.storage.database import Database, take_turns
from warpsmith.storage.row import now
from warpsmith.storage.service_tables import SignInRow, TokenRow
from warpsmith.value import Value

Scope = Literal["read", "write"]

FIRST_NAME = "first"
LONGEST_NAME = 100
PREFIX = "ws_"  # by which people and scanners know one that has leaked
SIGN_IN_LASTS = timedelta(days=14)
MOST_SIGN_INS = 100  # of one token, so that a reader cannot fill the disk


class Token(Value, frozen=True):
    name: str
    """Jobs and approvals record it."""
    scope: Scope
    """A write token may read too."""
    created: datetime
    revoked: datetime | None = None


def add_token(database: Database, name: str, scope: Scope) -> str:
    """Gives the secret, which cannot be had again."""
    if not (0 < len(name) <= LONGEST_NAME and name.isprintable() and name == name.strip()):
        raise BadInput(
            f"A token's name is one line of up to {LONGEST_NAME} characters, with no space at "
            "its ends. Name it after who uses it."
        )
    with database.transaction() as session:
        take_turns(session, "tokens")
        if row := session.scalar(select(TokenRow).filter_by(name=name)):
            state = "was revoked, and old jobs keep its name" if row.revoked else "exists already"
            raise Conflict(f"The token {name} {state}. Give another name.")
        return _add(session, name, scope)


def first_token(database: Database) -> str | None:
    """The secret of a new write token, if no token was ever made."""
    with database.transaction() as session:
        take_turns(session, "tokens")
        if session.scalar(select(TokenRow.id).limit(1)):
            return None
        return _add(session, FIRST_NAME, "write")


def list_tokens(database: Database) -> list[Token]:
    with database.reading() as session:
        return list(map(_token, session.scalars(select(TokenRow).order_by(TokenRow.id))))


def revoke_token(database: Database, name: str) -> Token:
    """It signs out the browsers that used it."""
    with database.transaction() as session:
        row = session.scalar(select(TokenRow).filter_by(name=name).with_for_update())
        if row is None:
            hint = suggestion(name, session.scalars(select(TokenRow.name)))
            raise UnknownName(
                f"There is no token {name!r}.{hint} `warpsmith tokens list` shows them."
            )
        row.revoked = row.revoked or now()
        return _token(row)


def find_token(database: Database, secret: str) -> Token | None:
    """None for one that is unknown or revoked."""
    query = select(TokenRow).filter_by(digest=_digest(secret), revoked=None)
    with database.reading() as session:
        return _token(row) if (row := session.scalar(query)) else None


def add_sign_in(database: Database, secret: str) -> str | None:
    """Trades a token's secret for a browser's, so that no browser keeps the token itself."""
    if not (token := find_token(database, secret)):  # a stranger never takes a writer's turn
        return None
    with database.transaction() as session:
        row = session.scalars(select(TokenRow).filter_by(name=token.name).with_for_update()).one()
        own = select(SignInRow.id).filter_by(token_id=row.id).order_by(SignInRow.id.desc())
        session.execute(delete(SignInRow).where(SignInRow.id.in_(own.offset(MOST_SIGN_INS - 1))))
        cookie = secrets.token_urlsafe()
        session.add(SignInRow(token=row, digest=_digest(cookie), until=now() + SIGN_IN_LASTS))
        return cookie


def find_sign_in(database: Database, cookie: str) -> Token | None:
    query = select(TokenRow).join(SignInRow).where(SignInRow.digest == _digest(cookie))
    query = query.where(SignInRow.until > now(), TokenRow.revoked.is_(None))
    with database.reading() as session:
        return _token(row) if (row := session.scalar(query)) else None


def remove_sign_in(database: Database, cookie: str) -> None:
    if find_sign_in(database, cookie):
        with database.transaction() as session:
            session.execute(delete(SignInRow).filter_by(digest=_digest(cookie)))


def _add(session: Session, name: str, scope: Scope) -> str:
    secret = PREFIX + secrets.token_hex()  # which a double click selects whole
    session.add(TokenRow(name=name, scope=scope, digest=_digest(secret)))
    return secret


def _digest(secret: str) -> str:
    return hashlib.sha256(secret.strip().encode(errors="replace")).hexdigest()


def _token(row: TokenRow) -> Token:
    return Token.model_validate(row, from_attributes=True)

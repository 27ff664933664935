"""`warpsmith tokens`. They work on the database, so a lost token locks nobody out."""

from contextlib import closing
from typing import Annotated, Literal

from typer import Argument, Option, echo

from warpsmith.terminal.options import Json
from warpsmith.terminal.remote import group, print_rows, say
from warpsmith.terminal.reporting import reported

Name = Annotated[str, Argument(help="Who uses it. Jobs and approvals record this name.")]

tokens = group("tokens", "Make and revoke the service's tokens, on a machine with its database.")


@tokens.command()
def add(
    name: Name,
    scope: Annotated[
        Literal["read", "write"], Option(help="A write token can run code on the service.")
    ] = "read",
    as_json: Json = False,
) -> None:
    """Print a new token."""
    with reported(as_json):
        from warpsmith.storage.database import Database
        from warpsmith.storage.tokens import add_token
        from warpsmith.terminal.console import print_json

        with closing(Database()) as database:
            secret = add_token(database, name, scope)
        if as_json:
            return print_json({"name": name, "scope": scope, "token": secret})
        say(f"This {scope} token, for {database.location}, is shown only now:", aside=True)
        echo(secret)


@tokens.command("list")
def list_tokens(as_json: Json = False) -> None:
    """List the tokens, without their secrets."""
    with reported(as_json):
        from warpsmith.storage.database import Database
        from warpsmith.storage.tokens import list_tokens
        from warpsmith.terminal.console import print_json

        with closing(Database()) as database:
            found = list_tokens(database)
        if as_json:
            return print_json([token.model_dump(mode="json") for token in found])
        if not found:
            return say("There are no tokens. `warpsmith tokens add NAME` makes one.")
        rows = ((each.name, each.scope, each.created, each.revoked) for each in found)
        print_rows(["Name", "Scope", "Made", "Revoked"], rows)


@tokens.command()
def revoke(name: Name, as_json: Json = False) -> None:
    """End a token at once, and sign out the browsers that used it."""
    with reported(as_json):
        from warpsmith.storage.database import Database
        from warpsmith.storage.tokens import revoke_token
        from warpsmith.terminal.console import print_json

        with closing(Database()) as database:
            token = revoke_token(database, name)
        if as_json:
            return print_json(token.model_dump(mode="json"))
        say(f"Revoked {name}. The jobs and schedules that it added go on.")

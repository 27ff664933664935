import json
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

from sqlalchemy import select

from warpsmith.storage import tokens
from warpsmith.storage.row import now
from warpsmith.storage.service_tables import SignInRow, TokenRow


def test_of_several_first_starts_one_makes_the_token_and_no_later_one_does(database):
    with ThreadPoolExecutor(4) as threads:
        [secret] = filter(None, threads.map(tokens.first_token, [database] * 4))
    assert tokens.find_token(database, secret).scope == "write"
    tokens.revoke_token(database, "first")
    assert tokens.first_token(database) is None


def test_sign_ins_are_hashed_bounded_and_end(database, monkeypatch):
    monkeypatch.setattr(tokens, "MOST_SIGN_INS", 2)
    secret, other = (tokens.add_token(database, name, "read") for name in "ab")
    others, *cookies = (tokens.add_sign_in(database, each) for each in (other, *[secret] * 3))
    assert [bool(tokens.find_sign_in(database, each)) for each in cookies] == [False, True, True]
    with database.reading() as session:
        stored = str([session.execute(select(t.__table__)).all() for t in (TokenRow, SignInRow)])
    assert not any(each[-12:] in stored for each in (secret, *cookies))
    assert tokens.find_token(database, cookies[-1]) is tokens.find_sign_in(database, secret) is None
    tokens.revoke_token(database, "a")
    assert tokens.find_sign_in(database, cookies[-1]) is None
    assert tokens.add_sign_in(database, secret) is None
    assert tokens.find_sign_in(database, others).name == "b"
    monkeypatch.setattr(tokens, "now", lambda: now() + timedelta(days=15))
    assert tokens.find_sign_in(database, others) is None


def test_the_commands_add_list_and_revoke(database, warpsmith_here):
    secret = warpsmith_here("tokens", "add", "ci", "--scope", "write").stdout
    assert tokens.find_token(database, secret).scope == "write"
    for words, message in [
        (["add", "ci"], "exists already"),
        (["add", "a\x1b[2J"], "one line"),
        (["add", ""], "one line"),
        (["revoke", "cii"], "Did you mean ci?"),
        (["revoke", "\udcff"], "no token"),
    ]:
        assert message in warpsmith_here("tokens", *words, status=2).stderr
    warpsmith_here("tokens", "revoke", "ci")
    assert tokens.find_token(database, secret) is None
    [listed] = json.loads(warpsmith_here("tokens", "list", "--json").stdout)
    assert listed.keys() == {"name", "scope", "created", "revoked"}
    assert listed["revoked"]

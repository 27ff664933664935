"""The addresses of pages. Whatever a name holds, it stays one part of them."""

from urllib.parse import quote, urlencode

from fastapi import Request


def to(*parts: object, **query: object) -> str:
    """A value of None is left out."""
    path = "/" + "/".join(quote(str(part), safe="", errors="replace") for part in parts)
    return _with_query(path, query)


def op(name: str, device_kind: str, *parts: object, **query: object) -> str:
    return to("ops", name, *parts, device=device_kind, **query)


def endpoint(name: str, device_kind: str) -> str:
    return to("endpoint", name=name, device=device_kind)


def here(request: Request, **changes: object) -> str:
    path = "/" + quote(request.scope["path"], errors="replace").lstrip("/")
    return _with_query(path, {**request.query_params, "done": None, **changes})


def sign_in(request: Request) -> str:
    return to("sign-in", next=here(request) if request.method == "GET" else None)


def on_this_site(address: str) -> str:
    """Browsers read a backslash as a slash, and drop tabs and newlines."""
    is_plain = address.isprintable() and "\\" not in address
    return address if is_plain and address.startswith("/") and address[1:2] != "/" else "/"


def _with_query(path: str, query: dict[str, object]) -> str:
    given = {name: value for name, value in query.items() if value is not None}
    return f"{path}?{urlencode(given, errors='replace')}" if given else path

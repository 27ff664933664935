"""What stands in front of every route, so that none can forget it."""

from urllib.parse import quote, urlencode, urlsplit

from starlette.concurrency import run_in_threadpool
from starlette.datastructures import MutableHeaders
from starlette.requests import Request
from starlette.responses import RedirectResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from warpsmith.service.api.errors import answer_to, is_for_programs, response_to
from warpsmith.service.sites import READING, Site, check_origin
from warpsmith.serving import access as serving
from warpsmith.serving.access import Refusal
from warpsmith.storage import tokens
from warpsmith.storage.database import Database
from warpsmith.storage.work import MOST_FILE_BYTES

MOST_BYTES = 2 * MOST_FILE_BYTES  # JSON and forms escape some characters
MOST_BYTES_OF_A_STRANGER = 16 << 10  # for the form that signs in
LONGEST_NEXT = 2000  # so that it fits into that form
SAFETY_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; object-src 'none'; base-uri 'none'; "
    "form-action 'self'; frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
    "X-Frame-Options": "DENY",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",  # with no-referrer, a form would send `Origin: null`
}


class Access:
    """It sets `request.state.token`, to a `Token` or to None."""

    def __init__(self, app: ASGIApp, database: Database, site: Site) -> None:
        self._database, self._site = database, site
        self._for_writers = serving.Access(app, keys=(), most_bytes=MOST_BYTES)
        self._for_others = serving.Access(app, keys=(), most_bytes=MOST_BYTES_OF_A_STRANGER)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":
            return await self._for_others(scope, receive, send)
        if scope["type"] == "websocket":
            return await send({"type": "websocket.close"})
        request = Request(scope)
        request.state.token, has_begun = None, False

        async def send_safely(message: Message) -> None:
            nonlocal has_begun
            if message["type"] == "http.response.start":
                has_begun = True
                headers = MutableHeaders(scope=message)
                headers.update(SAFETY_HEADERS)
                headers.setdefault("Cache-Control", "no-cache" if _is_file(request) else "no-store")
            await send(message)

        try:
            await (await self._admit(request))(scope, receive, send_safely)
        except Exception as error:
            if has_begun:
                raise
            await (await _answer_to(request, error))(scope, receive, send_safely)

    async def _admit(self, request: Request) -> ASGIApp:
        self._site.check_host(request)
        check_origin(request)
        path, is_read = request.scope["path"], request.method in READING
        if _is_file(request) or (is_read and path == "/health"):
            return self._for_others
        token = request.state.token = await self._token_of(request)
        if path in ("/sign-in", "/sign-out"):
            return self._for_others
        if not token and not (is_read and self._site.is_private(request)):
            raise _without_token(f"This needs a {'read' if is_read else 'write'} token.")
        if is_read:
            return self._for_others
        if not token or token.scope != "write":
            cure = "`warpsmith tokens add NAME --scope write` makes one that may write."
            raise Refusal(f"This token may only read. {cure}", 403, code="read_only")
        return self._for_writers

    async def _token_of(self, request: Request) -> tokens.Token | None:
        scheme, _, secret = request.headers.get("authorization", "").partition(" ")
        if scheme.lower() == "bearer":  # another scheme may be meant for a proxy
            token = await run_in_threadpool(tokens.find_token, self._database, secret)
            if token:
                return token
            if is_for_programs(request):
                raise _without_token("This token is unknown or revoked.")
        if cookie := request.cookies.get(_cookie_name(request)):
            return await run_in_threadpool(tokens.find_sign_in, self._database, cookie)
        return None


def sign_in(request: Request, response: Response, database: Database, secret: str) -> bool:
    """Whether the secret is a token's. If so, the response gets the cookie."""
    if not (cookie := tokens.add_sign_in(database, secret)):
        return False
    _forget(request, database)
    # Behind a proxy, only the browser knows that it speaks TLS.
    is_tls = request.headers.get("origin", request.scope["scheme"]).startswith("https")
    response.set_cookie(
        _cookie_name(request),
        cookie,
        max_age=int(tokens.SIGN_IN_LASTS.total_seconds()),
        httponly=True,
        secure=is_tls,
        samesite="lax",  # so that a link in a chat opens signed in
    )
    return True


def sign_out(request: Request, response: Response, database: Database) -> None:
    _forget(request, database)
    response.delete_cookie(_cookie_name(request), httponly=True)


def _forget(request: Request, database: Database) -> None:
    if cookie := request.cookies.get(_cookie_name(request)):
        tokens.remove_sign_in(database, cookie)


def _cookie_name(request: Request) -> str:
    """All ports of a host share their cookies, and each may be another service."""
    port = request.headers["host"].rpartition(":")[2]
    return f"warpsmith_{port}" if port.isdecimal() else "warpsmith"


async def _answer_to(request: Request, error: Exception) -> Response:
    if not isinstance(error, Refusal):
        return await answer_to(request, error)
    is_page = not is_for_programs(request) and _is_navigation(request)
    needs_token = error.code in ("invalid_token", "read_only")
    return _to_sign_in(request) if is_page and needs_token else response_to(error)


def _without_token(cause: str) -> Refusal:
    cure = (
        "Send one as `Authorization: Bearer TOKEN`, or set WARPSMITH_TOKEN for the commands. "
        "`warpsmith tokens add` makes one, on the service's machine."
    )
    return Refusal(f"{cause} {cure}", 401, code="invalid_token")


def _is_file(request: Request) -> bool:
    return request.method in READING and request.scope["path"].startswith("/static/")


def _is_navigation(request: Request) -> bool:
    """A script that followed the redirect would take the form for what it had asked for."""
    return request.headers.get("sec-fetch-mode", "navigate") == "navigate"


def _to_sign_in(request: Request) -> Response:
    """A form cannot be sent again, so its sender comes back to the page that had it."""
    path, query = quote(request.scope["path"]), request.scope["query_string"].decode("latin-1")
    if request.method not in READING:
        try:
            path, query = urlsplit(request.headers.get("referer", ""))[2:4]
        except ValueError:
            path, query = "", ""
    back = "/" + path.lstrip("/\\") + (query and f"?{query}")
    following = urlencode({"next": back if len(back) <= LONGEST_NEXT else "/"}, safe="/")
    return RedirectResponse(f"/sign-in?{following}", 303)

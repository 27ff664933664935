"""An error is a page too."""

from fastapi import Request, Response
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException

from warpsmith.errors import BadInput, Conflict, StorageFailed, UnknownName, WarpsmithError
from warpsmith.service.dashboard.rendering import bare_page
from warpsmith.serving.access import Refusal


def error_page(request: Request, error: Exception) -> Response:
    """It reads nothing from the database, which may be what failed."""
    status, message = _meaning(error)
    response = bare_page(request, "error.html", status, status_code=status, message=message)
    if isinstance(error, HTTPException):
        response.headers.update(error.headers or {})
    return response


def _meaning(error: Exception) -> tuple[int, str]:
    match error:
        case HTTPException(status_code=404):
            return 404, "There is no page at this address. Check the link."
        case HTTPException(status_code=405):
            return 405, "This address belongs to a button. Go back, and use that."
        case HTTPException():
            return error.status_code, f"{error.detail.rstrip('.')}. Go back, and send it again."
        case RequestValidationError():
            fault = error.errors()[0]
            return 400, f"The address has no valid `{fault['loc'][-1]}`. {fault['msg']}."
        case Refusal():
            return error.status, str(error)
        case UnknownName():
            return 404, str(error)
        case Conflict():
            return 409, str(error)
        case BadInput():
            return 422, str(error)
        case StorageFailed():  # whose own message tells where the database is
            return 503, "The database does not answer. The service's log says why. Try again soon."
        case WarpsmithError():
            return 503, str(error)
    return 500, "The service failed to make this page. Its log says why."

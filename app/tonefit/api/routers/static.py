"""The console and the API's documentation. They are public, and load nothing from other hosts."""

from fastapi import APIRouter, FastAPI, Request, Response
from fastapi.openapi.docs import get_swagger_ui_html
from fastapi.responses import JSONResponse, RedirectResponse
from fastapi.staticfiles import StaticFiles
from starlette.types import Scope

from tonefit.api.policies import Access, RoutePolicy

router = APIRouter(include_in_schema=False)

_PUBLIC = RoutePolicy(Access.PUBLIC)
_CONSOLE_HEADERS = {
    # With trusted types, the browser rejects any string that is assigned as markup.
    "Content-Security-Policy": (
        "default-src 'self'; media-src blob:; base-uri 'none'; form-action 'none'; "
        "frame-ancestors 'none'; require-trusted-types-for 'script'"
    ),
    # Revalidate, so that an upgrade never mixes old and new scripts.
    "Cache-Control": "no-cache",
    "X-Content-Type-Options": "nosniff",
}


class _ConsoleFiles(StaticFiles):
    async def get_response(self, path: str, scope: Scope) -> Response:
        response = await super().get_response(path, scope)
        response.headers.update(_CONSOLE_HEADERS)
        if path.endswith(".js"):  # The system's MIME table may have a type that modules reject.
            response.headers["Content-Type"] = "text/javascript; charset=utf-8"
        return response


_console_files = _ConsoleFiles(packages=[("tonefit", "console")])


def mount_static_files(app: FastAPI) -> None:
    app.mount("/console", _PUBLIC(_console_files))
    app.mount("/docs", _PUBLIC(StaticFiles(packages=[("fastapi_swagger", "resources")])))


@router.get("/")
@_PUBLIC
async def get_console(request: Request) -> Response:
    return await _console_files.get_response("index.html", request.scope)


@router.get("/openapi.json")
@_PUBLIC
async def get_openapi_document(request: Request) -> Response:
    return JSONResponse(request.app.openapi())


@router.get("/docs/")
@_PUBLIC
async def redirect_to_swagger_ui() -> Response:
    return RedirectResponse("../docs")


@router.get("/docs")
@_PUBLIC
async def get_swagger_ui() -> Response:
    return get_swagger_ui_html(
        title="Tonefit API",
        openapi_url="openapi.json",
        swagger_js_url="docs/swagger-ui-bundle.js",
        swagger_css_url="docs/swagger-ui.css",
        swagger_favicon_url="console/icon.svg",
        swagger_ui_parameters={"validatorUrl": None},
    )

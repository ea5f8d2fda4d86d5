"""Puts the routes together, behind what every request passes through."""

from importlib.metadata import version

from fastapi import FastAPI
from starlette.middleware import Middleware

from rowtide.host import Host
from rowtide_app.console import routes as console
from rowtide_app.http import (
    accounting,
    accounting_reports,
    auth,
    data,
    docs,
    errors,
    health,
    metrics,
    mirrors,
    producers,
    publishing,
    registry,
    statements,
    subscriptions,
)
from rowtide_app.http.bodies import BodyLimit
from rowtide_app.http.endpoint import Endpoint
from rowtide_app.http.gate import ErrorFormats, Gate
from rowtide_app.http.oidc import Issuer

# They are tried in turn, so the busiest come first.
_ROUTERS = [
    subscriptions.router,
    publishing.router,
    statements.router,
    producers.router,
    accounting.router,
    mirrors.router,
    accounting_reports.router,
    auth.router,
    health.router,
    metrics.router,
    docs.router,
    registry.router,
    data.router,
    console.router,
]
_ERROR_FORMATS: ErrorFormats = {registry.PREFIX: registry.error_response}


def create_app(host: Host, endpoint: Endpoint, issuer: Issuer | None) -> FastAPI:
    """An application for HTTP requests alone: it takes no lifespan events and no WebSockets."""
    assert host.limits is not None
    figures = metrics.Metrics(host.engine)
    app = docs.DocumentedApp(
        title="Rowtide",
        version=version("rowtide"),
        description=docs.DESCRIPTION,
        docs_url=None,
        redoc_url=None,
        redirect_slashes=False,
        exception_handlers=errors.HANDLERS,
        middleware=[
            Middleware(metrics.Metering, figures),
            Middleware(Gate, auth.Authenticator(host, endpoint, issuer), host.audit, _ERROR_FORMATS),
            Middleware(BodyLimit, host.limits.max_body_size),
        ],
    )
    app.state.host, app.state.metrics = host, figures
    for router in _ROUTERS:
        app.include_router(router)
    return app

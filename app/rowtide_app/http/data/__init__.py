"""Data management: a route for each operation, and files' content."""

from fastapi import APIRouter

from rowtide_app.http.data import content, operations
from rowtide_app.http.data.description import describe

__all__ = ["describe", "router"]

router = APIRouter()
router.include_router(content.router)
router.include_router(operations.router)

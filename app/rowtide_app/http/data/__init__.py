"""Data management: a route for each operation, and files' content."""

from fastapi import APIRouter
from pydantic import BaseModel

from rowtide_agents.data import wire
from rowtide_agents.data.application import NAME
from rowtide_app.http.auth import Caller
from rowtide_app.http.data import content, operations
from rowtide_app.http.data.description import describe

__all__ = ["describe", "router"]

router = APIRouter()
router.include_router(content.router)
router.include_router(operations.router)


class DataManagement(BaseModel):
    has_catalog: bool


@router.get(wire.PREFIX, tags=["data"])
async def data_management(caller: Caller) -> DataManagement:
    """Whether there is a file catalog here. The first storage element or scope makes one."""
    return DataManagement(has_catalog=caller.engine.catalog.applications.find(NAME) is not None)

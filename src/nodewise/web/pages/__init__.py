"""The dashboard's pages. A route asks its questions through the gate, and fills a template."""

from fastapi import APIRouter

from nodewise.web.pages import evidence, home, jobs, nodes, placement, runtime, studies, tables
from nodewise.web.pages.errors import error_page

router = APIRouter()
for _module in (home, nodes, placement, studies, jobs, evidence, tables, runtime):
    router.include_router(_module.router)

__all__ = ["error_page", "router"]

"""The routes for programs: answers as JSON and CSV, the service's own routes, and metrics."""

from fastapi import APIRouter

from nodewise.web.api import answers, service

router = APIRouter()
router.include_router(service.router)
router.include_router(answers.router)

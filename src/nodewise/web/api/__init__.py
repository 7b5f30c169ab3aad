"""The routes for programs: answers as JSON and CSV, the service's own routes, and metrics."""

from fastapi import APIRouter

from nodewise.web.api import answers, metrics, reports, service, warnings

router = APIRouter()
router.include_router(service.router)
router.include_router(answers.router)
router.include_router(warnings.router)
router.include_router(reports.router)
router.include_router(metrics.router)

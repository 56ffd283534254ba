"""LangGraph's server protocol, which the HTTP server has under `/langgraph`."""

from fastapi import APIRouter, Request, Response

from orchestrator.server.problems import Refusal

from . import assistants, crons, items, runs, threads


async def _refuse(request: Request) -> Response:
    route = f"{request.method} /{request.path_params['path']:.200}"
    raise Refusal(404, f"This server does not support {route}. Its manual lists the routes that it does.")


_SUBJECTS = assistants, crons, runs, threads, items
router = APIRouter(
    routes=[route for subject in _SUBJECTS for route in subject.route.router.routes], redirect_slashes=False
)
router.add_route("/{path:path}", _refuse, ["GET", "POST", "PUT", "PATCH", "DELETE"])

"""What a route is given: who is asking, and the way to ask for them."""

from dataclasses import dataclass
from typing import Annotated, Any, get_origin
from urllib.parse import quote, urlencode

from fastapi import Depends, Request
from fastapi.exceptions import RequestValidationError
from pydantic import BaseModel, ValidationError

from nodewise.domain.result import Result
from nodewise.web.access import Viewer
from nodewise.web.gate import Gate, Parameters, Question


@dataclass(frozen=True)
class Visit:
    """One request by someone who has been let in."""

    request: Request
    viewer: Viewer
    gate: Gate

    def may_ask(self, question: Question[Any]) -> bool:
        """Returns whether the viewer gets any answer to `question`."""
        return self.gate.may_ask(self.viewer, question)

    def ask(self, question: Question[Any], **values: Any) -> Result:
        """Returns the viewer's answer to `question` with these parameters alone."""
        return self.gate.ask(self.viewer, question, validated(question.parameters, values))

    def read(self, model: type[Parameters], **values: Any) -> Parameters:
        """Returns the parameters in the URL that `model` has. A blank one counts as absent."""
        in_url: dict[str, Any] = {}
        for name, field in model.model_fields.items():
            if given := [text for text in self.request.query_params.getlist(name) if text.strip()]:
                in_url[name] = given if get_origin(field.annotation) is list else given[-1]
        return validated(model, in_url | values)

    def refuse_repeats(self, asked: BaseModel) -> None:
        """Refuses a single value that the URL gives twice, where FastAPI would take the last."""
        for name, value in asked:
            if len(self.request.query_params.getlist(name)) > 1 and not isinstance(value, list):
                raise RequestValidationError([{"loc": ("query", name), "msg": "Give it once"}])

    def note_body(self, body: BaseModel) -> None:
        """Notes a body's parameters, so that a refusal can name the one that caused it."""
        stated = body.model_dump(exclude_defaults=True)
        self.request.state.body_parameters = [(name, str(value)) for name, value in stated.items()]

    def url(self, path: str, **query: Any) -> str:
        """Returns a link to one of this server's paths."""
        return url(self.request, path, **query)


def validated(model: type[Parameters], values: dict[str, Any]) -> Parameters:
    """Returns `values` as `model`. None stands for the default.

    Raises:
        RequestValidationError: They do not fit it.
    """
    try:
        return model.model_validate({k: value for k, value in values.items() if value is not None})
    except ValidationError as error:
        problems = [{**problem, "loc": ("query", *problem["loc"])} for problem in error.errors()]
        raise RequestValidationError(problems) from None


def url(request: Request, path: str, **query: Any) -> str:
    """Returns `path` below `web.base_path`, with a query. A list repeats, and None is left out."""
    stated = urlencode({k: value for k, value in query.items() if value is not None}, doseq=True)
    return f"{request.scope.get('root_path', '')}{quote(path)}{'?' * bool(stated)}{stated}"


async def _visit(request: Request) -> Visit:
    return Visit(request, request.state.viewer, request.app.state.gate)


CurrentVisit = Annotated[Visit, Depends(_visit)]

"""How a question is narrowed for someone who may see only some jobs."""

from typing import TypeVar

from nodewise.domain.selection import Selection
from nodewise.served import ServedWorkspace
from nodewise.web.access import Viewer
from nodewise.web.gate import ForbiddenError
from nodewise.web.parameters import Explained, Selected, Submission

Chosen = TypeVar("Chosen", bound=Selected)


def as_theirs(given: Chosen, viewer: Viewer, _own: ServedWorkspace) -> Chosen:
    """Names the viewer's accounts, or else the viewer, in a selection that names nobody.

    An analysis then knows that it has a part of the jobs, and leaves out figures that need all
    of them, such as unallocated capacity.
    """
    if given.user or given.account:
        return given
    theirs = {"account": list(viewer.accounts)} if viewer.accounts else {"user": [viewer.name]}
    return given.model_copy(update=theirs)


def naming_no_one_else(given: Chosen, viewer: Viewer, _own: ServedWorkspace) -> Chosen:
    """Refuses a filter on other people, which would tell on which nodes they ran.

    Raises:
        ForbiddenError: There is one.
    """
    is_self = set(given.user) == {viewer.name}
    is_led = bool(given.account) and set(given.account) <= set(viewer.accounts)
    if (given.user or given.account) and not (is_self or is_led):
        raise ForbiddenError("`user` and `account` may name only you and the accounts you lead.")
    return given


def about_them(given: Chosen, viewer: Viewer, own: ServedWorkspace) -> Chosen:
    """Makes the viewer the subject, unless it is an account that they lead.

    Raises:
        ForbiddenError: It is someone else.
    """
    if given.user or given.account:
        return naming_no_one_else(given, viewer, own)
    return given.model_copy(update={"user": [viewer.name]})


def not_a_node(given: Explained, _viewer: Viewer, _own: ServedWorkspace) -> Explained:
    """Refuses to explain a node, which a part of its jobs would misjudge.

    Raises:
        ForbiddenError: It is one.
    """
    if given.kind == "node":
        raise ForbiddenError("A node's story holds everyone's jobs, so it is for operators only.")
    return given


def submitted_by_them(given: Submission, viewer: Viewer, own: ServedWorkspace) -> Submission:
    """Makes the viewer the submitter, or pins a job's id to a job that they may see.

    Raises:
        NotFoundError: They have no job with that id.
    """
    if given.job_id is None:
        return given.model_copy(update={"user": viewer.name})
    job = own.job(given.job_id, Selection(cluster=given.cluster)).figures
    # An empty name matches no user, where None would match any.
    return given.model_copy(update={"user": job["user_name"] or "", "cluster": job["cluster"]})

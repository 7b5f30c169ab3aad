"""Who may ask a question through a server, and how it is narrowed for an ordinary user."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal

from nodewise.domain.errors import NodewiseError

if TYPE_CHECKING:
    from nodewise.domain.settings.web import Web

Given = dict[str, Any]
# `Workspace.job`, on the jobs that the viewer may see.
OwnJob = Callable[..., Any]


class ForbiddenError(NodewiseError):
    """The viewer may not ask or do this."""


@dataclass(frozen=True)
class Viewer:
    """The person who asks.

    Attributes:
        role: An operator sees and may change everything; the public sees everything and changes
            nothing; a user sees their own jobs and those of the accounts that they lead.
        name: Their user name, where a proxy gave one.
        accounts: The accounts that they lead.
    """

    role: Literal["operator", "public", "user"]
    name: str = ""
    accounts: tuple[str, ...] = ()

    @classmethod
    def named(cls, name: str, settings: "Web") -> "Viewer":
        """Returns the person with a login name, in the role that the settings give them."""
        if name in settings.operators:
            return cls("operator", name)
        led = (account for account, leads in settings.leads.items() if name in leads)
        return cls("user", name, tuple(sorted(led)))

    @property
    def sees_all(self) -> bool:
        """Whether they may see everyone's jobs."""
        return self.role != "user"


@dataclass(frozen=True)
class Rights:
    """What someone who may not see all jobs gets.

    Attributes:
        users_get: `own`: the answer from their own jobs alone. `all`: the answer from all jobs,
            which must then name no user and no job but theirs. `nothing`: a refusal.
        narrow: Adapts the arguments for them, as by filling in their name. It may raise
            `ForbiddenError`.
        is_about_others: Whether an `all` question, once narrowed, is about someone else's job.
            It is then answered as an `own` one.
        changes: It writes to the workspace, so not even the public may ask it.
        quotes_logs: It may quote a job's log, which only its user and operators get to see.
        tells_of_server: It may name the server's files, or quote an error or an operator's note.
            The public gets it without those, as users do.
    """

    users_get: Literal["own", "all", "nothing"]
    narrow: Callable[[Given, Viewer, OwnJob], Given] = lambda given, *_: given
    is_about_others: Callable[[Given, Viewer], bool] = lambda *_: False
    changes: bool = False
    quotes_logs: bool = False
    tells_of_server: bool = False


def _as_theirs(given: Given, viewer: Viewer, _own: OwnJob) -> Given:
    """Names the viewer's accounts, or else the viewer, in a selection that names nobody.

    An analysis then knows that it has a part of the jobs, and leaves out figures that need all
    of them, such as unallocated capacity.
    """
    if "user" in given or "account" in given:
        return given
    return given | ({"account": viewer.accounts} if viewer.accounts else {"user": [viewer.name]})


def _naming_no_one_else(given: Given, viewer: Viewer, _own: OwnJob) -> Given:
    """Refuses a filter on other people, which would tell on which nodes they ran."""
    users, accounts = set(given.get("user", ())), set(given.get("account", ()))
    is_led = bool(accounts) and accounts <= set(viewer.accounts)
    if (users or accounts) and not (users == {viewer.name} or is_led):
        raise ForbiddenError("`user` and `account` may name only you and the accounts you lead.")
    return given


def _without_reasons(given: Given, viewer: Viewer, own: OwnJob) -> Given:
    """Also leaves out what was written about a node's outage, which may name a user or a job."""
    return _naming_no_one_else(given, viewer, own) | {"with_reasons": False}


def _about_them(given: Given, viewer: Viewer, own: OwnJob) -> Given:
    """Makes the viewer the subject, unless it is an account that they lead."""
    if "user" in given or "account" in given:
        return _naming_no_one_else(given, viewer, own)
    return given | {"user": [viewer.name]}


def _not_a_node(given: Given, _viewer: Viewer, _own: OwnJob) -> Given:
    """Refuses to explain a node, which a part of its jobs would misjudge."""
    if given["kind"] == "node":
        raise ForbiddenError("A node's story holds everyone's jobs, so it is for operators only.")
    return given


def _submitted_by_them(given: Given, viewer: Viewer, own: OwnJob) -> Given:
    """Makes the viewer the submitter, or pins a job's id to a job that they may see."""
    if "job_id" not in given:
        return given | {"user": viewer.name}
    job = own(given["job_id"], cluster=given.get("cluster")).figures
    # An empty name matches no user, where None would match any.
    return given | {"user": job["user_name"] or "", "cluster": job["cluster"]}


def _listing_theirs(given: Given, viewer: Viewer, _own: OwnJob) -> Given:
    """Lists no job but the viewer's, and leaves out what was written about a node's outage."""
    return given | {"user": [viewer.name], "with_reasons": False}


NO_USERS = Rights("nothing")
OPERATORS_CHANGE = Rights("nothing", changes=True)
OWN_JOBS = Rights("own")
OWN_JOBS_AND_LOGS = Rights("own", quotes_logs=True)
OWN_JOBS_AND_SERVER = Rights("own", tells_of_server=True)
OWN_TOTALS = Rights("own", _as_theirs)
OWN_TOTALS_AND_SERVER = Rights("own", _as_theirs, tells_of_server=True)
OWN_BUT_NO_NODE = Rights("own", _not_a_node, tells_of_server=True)
ALL_NODES = Rights("all", _naming_no_one_else)
ALL_NODES_NO_REASONS = Rights("all", _without_reasons)
ALL_BUT_OWN_NAMES = Rights("all", _listing_theirs)
OWN_REPORT = Rights("all", _about_them)
OWN_SUBMISSION = Rights("all", _submitted_by_them, lambda given, who: given["user"] != who.name)

"""Slurm's reasons for keeping a job pending, in plain words."""

import re
from dataclasses import dataclass
from functools import cache


@dataclass(frozen=True)
class Reason:
    """Some of Slurm's codes that mean the same to a user.

    Attributes:
        codes: A pattern that matches all of a code.
        words: What it means, in a table's cell.
        remedy: What ends the wait, where no change to the request is found that does.
        is_final: The job never starts as it is.
        setting: What `Scheduler.release` must set to lift it.
    """

    codes: str
    words: str
    remedy: str = "Only waiting helps."
    is_final: bool = False
    setting: str | None = None


_ASK = "Ask an operator."
_LESS = "Cancel it, and submit it again with a smaller request."
RESOURCES = Reason("Resources|Constraints", "what it asks for is in use")
# Unlike Slurm, Kubernetes says the same of a pod that no node could ever hold.
NO_ROOM = Reason("Insufficient", "no node has room for it")
PRIORITY = Reason("Priority", "jobs of higher priority go first")
UNAVAILABLE = Reason(
    "ReqNodeNotAvail|NodeDown|PartitionNodeLimit",
    "nodes that it needs are down, drained or reserved",
    "Only waiting for them helps.",
)
MAINTENANCE = Reason("ReservedForMaintenance", "its time limit reaches into maintenance")
HELD = Reason("JobHeldUser", "its user or an administrator holds it", "Release it.")
HELD_BY_OPERATOR = Reason(
    "JobHeldAdmin", "an operator holds it", "Only an operator can release it."
)
HELD_BY_SLURM = Reason(
    "JobHeldAfterFailure|JobHoldMaxRequeue|JobLaunchFailure",
    "it is held after a failed launch",
    "Release it, or ask an operator to.",
)
BEGIN_TIME = Reason(
    "BeginTime", "its begin time has not come", "Wait, or drop that time.", setting="StartTime=now"
)
DEPENDENCY = Reason("Dependency", "it depends on another job")
BROKEN_DEPENDENCY = Reason(
    "DependencyNeverSatisfied",
    "a job that it depends on ended the wrong way",
    "Cancel it, or drop the dependency if it can run without that job's work.",
    is_final=True,
    setting="Dependency=",
)
TOO_MUCH = Reason(
    "Partition(TimeLimit|Config)|BadConstraints|MaxMemPerLimit",
    "it asks for more than its partition has or allows",
    _LESS,
    is_final=True,
)
OVER_QOS = Reason("QOSMax.*Per(Job|Node).*", "it asks for more than its QOS allows", _LESS, True)
# What `fit` finds before Slurm says it.
OVER_A_LIMIT = Reason("", "it asks for more than the nodes have or a limit allows", _LESS, True)
UNKNOWN = Reason("", "the reason is not loaded", "`nodewise sync` reads it.")
_AT_ONCE = "It starts when some of those jobs end."

# The first that matches is taken.
_REASONS = (
    RESOURCES, NO_ROOM, PRIORITY, UNAVAILABLE, MAINTENANCE, HELD, HELD_BY_OPERATOR, HELD_BY_SLURM,
    BEGIN_TIME, DEPENDENCY, BROKEN_DEPENDENCY, TOO_MUCH, OVER_QOS,
    Reason("None|SchedDefer|FedJobLock", "the scheduler has not yet looked at it"),
    Reason("NoNodeMatches", "no node matches its selector, affinity or tolerations",
           "Correct those, or ask an operator for such a node."),
    Reason("Volume", "a volume that it needs is not ready", "Check its volume claims."),
    Reason("SchedulingGated", "a gate holds it back, such as its queue's quota"),
    Reason("Cleaning|Prolog|BurstBufferStageIn", "it is being made ready"),
    Reason("JobArrayTaskLimit", "its array runs as many tasks as it may",
           "Wait, or lift the array's own limit.", setting="ArrayTaskThrottle=0"),
    Reason("AssocMax.*Per(Job|Node).*", "it asks for more than its account allows one job",
           f"{_LESS} `sacctmgr show assoc` has the limits.", True),
    Reason("QOSMin.*", "it asks for less than its QOS requires",
           "Submit it again with more, or in another QOS.", True),
    Reason("InvalidAccount|AccountNotAllowed", "its account may not run there",
           "Submit it again with another account or partition.", True),
    Reason("InvalidQOS|QOSNotAllowed", "its QOS may not run there",
           "Submit it again with another QOS or partition.", True),
    Reason("Reservation(Deleted|Invalid)", "its reservation is gone",
           "Submit it again without --reservation.", True),
    Reason("DeadLine", "it cannot end before its deadline", "Submit it again.", True),
    Reason("(Assoc|QOS)Grp(Wall.*|(?!.*Run).*Minutes.*)|QOSUsageThreshold",
           "its account or QOS has used up its allowance",
           "A shorter limit may fit in what is left. Otherwise ask an operator for more."),
    Reason("QOSMax.*PerUser.*|AssocMax.*", "its user's running jobs are at a limit", _AT_ONCE),
    Reason("AssocGrp.*|Association.*|Max.*PerAccount|AccountingPolicy",
           "its account's running jobs are at a limit", _AT_ONCE),
    Reason("QOS.*", "its QOS's running jobs are at a limit", _AT_ONCE),
    Reason("Reservation", "its reservation has not begun, or is full"),
    Reason("Licenses|BurstBufferResources|Power.*", "it needs a licence, a buffer or power"),
    Reason("Partition(Down|Inactive)|FrontEndDown", "its partition is stopped", _ASK),
)  # fmt: skip
_OTHER = Reason("", "the reason is one of the site's own", "The scheduler's own queue shows it.")


@cache
def reason_of(code: str | None) -> Reason:
    """Returns what one of Slurm's codes means."""
    if code is None:
        return UNKNOWN
    return next((each for each in _REASONS if re.fullmatch(each.codes, code)), _OTHER)

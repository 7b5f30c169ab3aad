"""GPU memory that went unused, and GPUs stranded by RAM or cores."""

from nodewise.reports.document import Section
from nodewise.reports.subject import Subject

_LISTED = 5


def memory(subject: Subject) -> Section:
    """Returns VRAM and hoarding: by user for a group, and by job for one user."""
    section, vram, hoarding = Section("GPU memory and hoarding"), subject.vram, subject.hoarding
    section.heading("GPU memory (VRAM)")
    section.say(*vram.summary)
    if vram.figures.get("vram_coverage"):
        section.charts(vram, "bands", "sizes", across=2)
        if subject.is_one_user:
            own = ("user_name", "allocated_vram_score")
            title = "GPU memory by job, worst first"
            section.table(vram, "jobs", without=own, title=title, most=_LISTED)
        else:
            title = "GPU memory by user, worst first"
            section.table(vram, "breakdown", without=("allocated_vram_score",), title=title)
    if subject.is_one_user:
        section.table(vram, "no_vram_jobs", without=("user_name",), most=_LISTED)
    else:
        section.table(vram, "no_vram", most=_LISTED)
    section.table(vram, "smaller_gpus", most=_LISTED)
    section.heading("Hoarding of RAM and cores")
    section.say(*hoarding.summary)
    if hoarding.figures.get("hoarding_jobs"):
        if subject.is_one_user:
            section.table(hoarding, "jobs", without=("user_name",), most=_LISTED)
        else:
            section.charts(hoarding, "breakdown", most=_LISTED)
            section.table(hoarding, "breakdown", most=_LISTED)
    section.note(vram.notes)
    section.note(hoarding.notes)
    return section

"""Reads a column of GPU counts that is written as Slurm's generic resources: `gpu:a100:2`."""

from nodewise.sources.tables.typed import TypedTable

_GRES = r"^(?:gres[/:])?(?:gpu|(?:gpu:)?([A-Za-z][\w.-]*))[:=](\d+)(?:\(S:[\d,-]*\))?$"


def read_gres(typed: TypedTable, count: str, model: str) -> None:
    """Leaves only the count in the column `count`, and takes `model` from it if there is none."""
    if not (text := typed.texts.get(count)):
        return
    is_gres = f"regexp_matches({text}, '{_GRES}') AND contains({text}, 'gpu')"
    if typed.survey(f"count(*) FILTER ({is_gres})"):
        if model not in typed.texts:
            typed.values[model] = f"nullif(regexp_extract({text}, '{_GRES}', 1), '')"
        typed.texts[count] = f"""(CASE WHEN {is_gres} THEN regexp_extract({text}, '{_GRES}', 2)
            WHEN {text} = '(null)' THEN '0' ELSE {text} END)"""

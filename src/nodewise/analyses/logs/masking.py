"""Takes out of a log's line whatever could be a secret, or tell of a person or their work."""

import re
from collections.abc import Set

_LONGEST = 200
_SECRET = "pass(?:word|wd|phrase)?|pwd|secrets?|token|credentials?|auth(?:orization)?|bearer|cookie"
# Each is replaced in turn. A secret's end cannot be told, so the rest of its line goes too.
_MASKS = {
    rf"(?i)((?<![a-z])(?:{_SECRET})(?![a-z])|(?:password|secret|token)(?=[\"']?\s*[=:])"
    r"|(?:api|access|private|secret|license)[ _-]?key|key(?=[\"']?\s*=)).*": r"\1 <hidden>",
    r"\b\w+://\S+|[^\s'\"]+@[^\s'\"]+|\b\d+(\.\d+){3}(:\d+)?": "<address>",
    # Only a quoted word of lower-case letters, such as a module or a key, is kept.
    r"(?<!\w)(['\"`])(?![a-z_]{1,20}['\"`]).*?(['\"`](?!\w)|$)": "<text>",
    r"(?!(?i:input/output|i/o)\b)(?<![^\s(\[=,])[^\s(\[=,]*[/\\][^\s)\],]*?"
    r"(?=:?([\s)\],]|$))": "<path>",
    r"(?<![\w.<])[\w.-]+\.(?!cuda\b)[a-z][a-z\d]{0,10}(?![\w.(])": "<file>",
    r"(?=[\w+-]*\d)(?=[\w+-]*[A-Za-z])[\w+-]{12,}=*|[A-Za-z]{32,}|\b\w{2,4}[_-][A-Za-z]{20,}"
    r"|\d{13,}": "<token>",
    r"(?<==)(?!<)[^\s,)]*[A-Za-z][^\s,)]*": "<text>",
}


def masked(line: str, names: Set[str]) -> str:
    """Returns the line without secrets, addresses, paths, quoted text and these `names`."""
    for pattern, mark in _MASKS.items():
        line = re.sub(pattern, mark, line)
    present = sorted((n for n in names if n and n.lower() in line.lower()), key=len, reverse=True)
    for name in present:
        line = re.sub(rf"(?i)(?<![a-z<]){re.escape(name)}(?![a-z])", "<name>", line)
    return " ".join(line.split())[:_LONGEST]

"""Reads `nodewise.toml`, and names every mistake in it with its fix."""

import tomllib
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import get_args

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from nodewise.domain.errors import SettingsError, suggest
from nodewise.domain.settings import Settings
from nodewise.domain.settings.live import Cluster

SETTINGS_FILE = "nodewise.toml"


def read_settings(path: Path) -> Settings:
    """Returns the settings in a file, or the defaults if there is no file."""
    try:
        return Settings.model_validate(tomllib.loads(path.read_text(encoding="utf-8-sig")))
    except (FileNotFoundError, NotADirectoryError):
        return Settings()
    except OSError as error:
        raise SettingsError(f"Cannot read {path}: {error.strerror}.") from None
    except UnicodeDecodeError:
        raise SettingsError(f"{path} is not UTF-8 text. Save it again as UTF-8.") from None
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise SettingsError(f"{path} is not valid TOML: {error}. Correct that line.") from None
    except ValidationError as error:
        mistakes = "".join(f"\n  {_explain(details)}" for details in error.errors())
        raise SettingsError(f"Correct these settings in {path}:{mistakes}") from None


def starter_file(timezone: str) -> str:
    """Returns the settings file of a new workspace, which pins the site's time zone."""
    return f"""[site]
timezone = "{timezone}"
# share_with_group = "hpc-admins"

# Until you set prices, costs rest on these assumed ones and say so.
[prices]
# currency = "USD"
# gpu_hour = 2.50
# core_hour = 0.03
# gpu_models = {{ a100 = 1.80, h100 = 3.20 }}
"""


def _explain(details: ErrorDetails) -> str:
    place = [part for part in details["loc"] if isinstance(part, str)]
    key = "".join(f"[{it + 1}]" if isinstance(it, int) else f".{it}" for it in details["loc"])[1:]
    if details["type"] == "extra_forbidden":
        of_cluster = _keys(Cluster, place[:2]) if place[0] == "clusters" else ()
        known = [*of_cluster, *_keys(Settings)]
        if homes := [path for path in known if path[-1] == place[-1]]:
            section = ".".join(homes[0][:-1])
            return f"{key} is not a setting here. Put it under [{section}]."
        siblings = [path[-1] for path in known if path[:-1] == place[:-1]]
        return f"{key} is not a setting. {suggest(place[-1], siblings)}"
    if details["type"] == "missing":
        return f"{key} is missing. Add it under [{'.'.join(place[:-1])}]."
    if details["type"] == "model_type":
        return f"{key} is a section. Write [{key}] on a line above its keys."
    if details["type"] == "value_error":
        return f"{key}: {details['msg'].removeprefix('Value error, ')}"
    fix = details["msg"].replace("Input should", "It should").replace("String should", "It should")
    return f"{key} is {details['input']!r}. {fix}."


def _keys(model: type[BaseModel], above: Sequence[str] = ()) -> Iterator[list[str]]:
    for name, field in model.model_fields.items():
        yield [*above, name]
        for inner in (field.annotation, *get_args(field.annotation)):
            if isinstance(inner, type) and issubclass(inner, BaseModel):
                yield from _keys(inner, [*above, name])

"""The base of every group of settings."""

from typing import Annotated

from pydantic import BaseModel, ConfigDict, Field

Share = Annotated[float, Field(ge=0, le=1)]
Amount = Annotated[float, Field(ge=0, allow_inf_nan=False)]
Count = Annotated[int, Field(ge=1)]


class Section(BaseModel):
    """A table of `nodewise.toml`. Each field's docstring is its entry in the manual."""

    model_config = ConfigDict(extra="forbid", frozen=True, strict=True, defer_build=True)

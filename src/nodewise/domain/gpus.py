"""The GPU catalogue: recognises a model under any spelling, and knows its memory sizes."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from functools import lru_cache

# Memory in GiB, for each size that the model is sold in.
CATALOGUE: dict[str, tuple[float, ...]] = {
    "k40": (12,), "k80": (12,), "m40": (23,), "m60": (8,),
    "p4": (8,), "p40": (24,), "p100": (12, 16), "v100": (16, 32), "v100s": (32,), "t4": (16,),
    "a2": (16,), "a10": (24,), "a10g": (24,), "a16": (16,), "a30": (24,), "a40": (48,),
    "a100": (40, 80), "a800": (40, 80), "l4": (23,), "l20": (48,), "l40": (48,), "l40s": (48,),
    "h20": (96,), "h100": (80,), "h100nvl": (94,), "h800": (80,), "h200": (141,),
    "gh200": (96, 144), "b200": (180,), "gb200": (186,), "b300": (288,), "gb300": (288,),
    "titanx": (12,), "titanxp": (12,), "titanv": (12,), "titanrtx": (24,),
    "1080": (8,), "1080ti": (11,), "2080": (8,), "2080ti": (11,),
    "3080": (10, 12), "3090": (24,), "4080": (16,), "4090": (24,), "5090": (32,),
    "rtx5000": (16,), "rtx6000": (24,), "rtx8000": (48,), "rtx5000ada": (32,),
    "rtx6000ada": (48,), "rtxpro4500": (32,), "rtxpro6000": (96,),
    "a4000": (16,), "a4500": (20,), "a5000": (24,), "a5500": (24,), "a6000": (48,),
    "mi50": (16, 32), "mi100": (32,), "mi210": (64,), "mi250": (64, 128), "mi250x": (64, 128),
    "mi300a": (128,), "mi300x": (192,), "mi325x": (256,), "mi350x": (288,), "mi355x": (288,),
}  # fmt: skip

# The compute slices of each model that MIG can divide.
_MIG_SLICES = {
    **dict.fromkeys(("a100", "a800", "h20", "h100", "h100nvl", "h800", "h200", "gh200"), 7),
    **dict.fromkeys(("b200", "gb200", "b300", "gb300"), 7),
    "a30": 4, "rtxpro6000": 4, "rtxpro4500": 2,
}  # fmt: skip
# Where no model is named, these profiles are of one with four slices. `1g.24gb` exists on larger
# ones too, and four of it fill any of them.
_OF_FOUR_SLICES = {(1, 6), (2, 12), (4, 24), (1, 24), (2, 48), (4, 96)}
# `3g.40gb` with any separator or none, `1c.3g.40gb` for a part of that, or just `3g`.
_MIG_PROFILE = re.compile(
    r"(?<![0-9])(?:(?P<part>[1-7])c[._ -]?)?(?P<slices>[1-47])g"
    r"(?:[._ -]?(?P<gib>[0-9]{1,3})(?:gi?b|g?(?![a-z0-9]))|(?![a-z0-9]))"
)
_MIG = re.compile(r"(?<![a-z])(?<!no[_-])(?<!non[_-])mig(?![a-z]|[_-](?:off|disabled))")
# The size in the name of a GH200 with 96 GB is the memory of its CPU.
_GRACE_MEMORY = re.compile(r"(?<![0-9])(?:120|240|480)(?![0-9])")
_SIZE_WITH_UNIT = re.compile(r"(?<![a-z0-9])(?<![^a-z0-9][0-9]\.)(\d{1,3})gi?b?(?![a-z0-9])")
_RTX_PRO = re.compile(r"(?:rtx)?(?:pro(4500|6000)|(4500|6000)(?:pro|blackwell))")
_SIZE = re.compile(r"(?:^|[^a-z0-9]m?)(\d{1,3})(?:gib|gb|g)?(?![a-z0-9])")
_BRAND = re.compile(r"^(?:nvidia|tesla|geforce|quadro|amd|instinct|radeon|gtx|gpu)+")
_LONGEST_FIRST = sorted(CATALOGUE, key=len, reverse=True)


@dataclass(frozen=True)
class GpuModel:
    """What a model's name tells.

    Attributes:
        name: The catalogue's name for it, or the squeezed spelling if it is not listed.
        sizes_gib: The memory sizes that it can have, smallest first; empty if unknown.
        fraction: The part of a GPU that one unit is; below 1 for a MIG slice, and None for a
            slice whose name does not tell.
    """

    name: str
    sizes_gib: tuple[float, ...]
    fraction: float | None = 1.0


@lru_cache(maxsize=4096)
def identify(spelling: str) -> GpuModel:
    """Returns the model that `spelling` names: `rtx_8000`, `A100-SXM4-80GB`, `h100_3g.40gb`."""
    text = spelling.lower()
    if (profile := _MIG_PROFILE.search(text)) and (piece := _mig_slice(text, profile)):
        return piece
    whole = _by_name_and_size(_MIG.sub("_", text))
    if _MIG.search(text) and whole.fraction == 1:
        return GpuModel(whole.name or "mig", (), None)
    return whole


def _by_name_and_size(text: str) -> GpuModel:
    name = _catalogue_name(text)
    sizes = CATALOGUE.get(name, ())
    if name == "gh200" and _GRACE_MEMORY.search(text):
        return GpuModel(name, sizes[:1])
    stated = [float(size) for size in _SIZE.findall(text.replace(name, " ", 1))]
    if chosen := [size for size in stated if size in sizes]:
        return GpuModel(name, (chosen[0],))
    if with_unit := _SIZE_WITH_UNIT.search(text):
        size = float(with_unit[1])
        return GpuModel(name, (size,), _share_with_memory(name, size))
    return GpuModel(name, sizes)


def _mig_slice(text: str, profile: re.Match[str]) -> GpuModel | None:
    """Returns the slice that a profile names. A lone `4g` may also be a small card's memory."""
    before, after = (t.replace("mig", "") for t in (text[: profile.start()], text[profile.end() :]))
    name = _catalogue_name(before)
    if not name and _catalogue_name(after) in CATALOGUE:
        name = _catalogue_name(after)
    slices, gib = int(profile["slices"]), int(profile["gib"] or 0)
    if not gib and name not in _MIG_SLICES and "mig" not in text:
        return None
    whole = _MIG_SLICES.get(name, 4 if (slices, gib) in _OF_FOUR_SLICES else 7)
    return GpuModel(
        name or f"{slices}g{f'.{gib}gb' if gib else ''}",
        (float(gib),) if gib else (),
        min(1.0, int(profile["part"] or slices) / whole),
    )


def _share_with_memory(name: str, gib: float) -> float:
    """A model named with far less memory than it is sold with, `a100.20gb`, is a slice of it."""
    if name not in _MIG_SLICES or not 0 < (share := gib / CATALOGUE[name][0]) < 0.6:
        return 1.0
    whole = _MIG_SLICES[name]
    return min(max(round(share * whole), 1), whole // 2) / whole


def mig_slices(spelling: str) -> int | None:
    """Returns the compute slices that MIG can cut a whole GPU into, if it can."""
    model = identify(spelling)
    return _MIG_SLICES.get(model.name) if model.fraction == 1 else None


def whole_gpus(units: Mapping[str, float]) -> float | None:
    """Returns what so many devices of each type amount to, unless the share of one is unknown."""
    total = 0.0
    for kind, count in units.items():
        if (share := identify(kind).fraction) is None and count:
            return None
        total += count * (share or 0)
    return total


def is_model(spelling: str, wanted: str) -> bool:
    """Returns whether `spelling` is the model `wanted`. `a100` covers `a100-80g`."""
    if spelling.lower() == wanted.lower():
        return True
    have, want = identify(spelling), identify(wanted)
    if not have.name or have.name != want.name:
        return False
    if want.sizes_gib == CATALOGUE.get(want.name, ()) and want.fraction == 1:
        return True
    return (have.sizes_gib, have.fraction) == (want.sizes_gib, want.fraction)


def _catalogue_name(text: str) -> str:
    words = re.findall(r"[a-z0-9]+", text)
    squeezed = _BRAND.sub("", "".join(words))
    if pro := _RTX_PRO.match(squeezed):
        return f"rtxpro{pro[1] or pro[2]}"
    tails = {"".join(words[start:]) for start in range(len(words) + 1)}
    matches = [
        (name, candidate.removeprefix(name))
        for candidate in (squeezed, squeezed.removeprefix("rtx"))
        for name in _LONGEST_FIRST
        if candidate.startswith(name)
    ]
    # A name that ends with a word comes first: `V100-SXM2` is no v100s. And `a1000` is no a100.
    whole = [name for name, rest in matches if rest in tails]
    return [*whole, *(name for name, rest in matches if not rest[:1].isdigit()), squeezed][0]

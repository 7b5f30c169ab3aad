"""How much of the GPU memory that jobs asked for and held did they use?"""

from nodewise.analyses.vram.report import vram

__all__ = ["vram"]

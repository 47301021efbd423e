"""Options for reading and joining the two inputs."""

from dataclasses import dataclass
from pathlib import Path

from detect_eval.options.declare import PATH, OptionGroup, option


@dataclass(frozen=True, kw_only=True)
class ReadingOptions(OptionGroup):
    """Reading"""

    images: Path | None = option(None, PATH, "Folder of the images, for their sizes and the report's pictures.")

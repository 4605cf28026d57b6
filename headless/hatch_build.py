"""Takes this package's metadata from the main pyproject.toml, less the packages that only the window needs."""

import runpy
from pathlib import Path
from typing import Any

from hatchling.metadata.plugin.interface import MetadataHookInterface


class WithoutWindow(MetadataHookInterface):
    def update(self, metadata: dict[str, Any]) -> None:
        requirements = runpy.run_path(str(Path(self.root).parent / "scripts" / "requirements.py"))
        project = requirements["settings"]()["project"]
        metadata.update({field: project[field] for field in metadata["dynamic"]})
        metadata["dependencies"] = requirements["dependencies"](window=False)

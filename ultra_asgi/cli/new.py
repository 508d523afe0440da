"""`ultra new`"""

import shlex
from pathlib import Path
from typing import Annotated

import typer

from ultra_asgi.errors import UltraError

_STARTER = Path(__file__).with_name("starter")
_SUFFIX = ".template"  # It keeps tools from taking the starter's files for this package's own.


def command(folder: Annotated[Path, typer.Argument(metavar="NAME", help="The folder to make.")]) -> None:
    """Start a small project that runs and has a test."""
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise UltraError(f"{folder} exists already; name a new or empty folder")
    for template in _STARTER.rglob(f"*{_SUFFIX}"):
        file = folder / str(template.relative_to(_STARTER)).removesuffix(_SUFFIX).replace("dot_", ".")
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(template.read_text("utf-8").replace("PROJECT_NAME", folder.resolve().name), "utf-8")
    print(f"Made {folder}. Next:\n\n  cd {shlex.quote(str(folder))}")
    print("  pip install -r requirements.txt\n  pytest\n  ultra serve pipelines --reload")

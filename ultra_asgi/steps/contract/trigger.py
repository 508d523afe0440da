"""What starts the runs of a headless pipeline."""

from typing import Any

Trigger = Any

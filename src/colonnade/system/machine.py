"""What is installed on this machine. Nothing here names its user, its host or a path."""

import locale
import os
import platform
import re
import shutil
import subprocess
from contextlib import suppress
from importlib import metadata
from typing import Any

from colonnade.system.group import available_cores
from colonnade.version import __version__

# A requirement's name, and the extra that asks for it.
REQUIREMENT = re.compile(r"""([\w.-]+)(?:.*extra == ["'](\w+)["'])?""")
NOT_FEATURES = ("all", "dev")


def describe() -> dict[str, Any]:
    """Return the system, and the version of each package that Colonnade or an extra needs, or None."""
    groups: dict[str, dict[str, str | None]] = {"packages": {}}
    distribution = "colonnade" if _version("colonnade") else "colonnade-skinny"
    required = metadata.requires(distribution) if _version(distribution) else None
    for found in filter(None, map(REQUIREMENT.match, required or ())):
        name, extra = found.groups()
        if extra not in NOT_FEATURES and not name.startswith("colonnade"):
            groups.setdefault(f"extra {extra}" if extra else "packages", {})[name] = _version(name)
    return {
        distribution: __version__,
        "python": f"{platform.python_implementation()} {platform.python_version()}",
        "system": f"{platform.platform()}, {available_cores()} cores, locale in {locale.getencoding()}",
        "java": _java(),
    } | groups


def _version(name: str) -> str | None:
    with suppress(metadata.PackageNotFoundError):
        return metadata.version(name)
    return None


def _java() -> str | None:
    """The version of the Java that Spark would start."""
    home = os.environ.get("JAVA_HOME")
    if java := shutil.which("java", path=os.path.join(home, "bin") if home else None):
        with suppress(OSError, subprocess.SubprocessError):
            run = subprocess.run([java, "-version"], capture_output=True, errors="replace", timeout=30)
            return next((line for line in run.stderr.splitlines() if "version" in line), None)
    return None

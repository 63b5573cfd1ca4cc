"""The command that checks a machine."""

from typing import Any

import typer

from colonnade.cli.flags import AsJson
from colonnade.cli.terminal import emit, say, to_json


def doctor(as_json: AsJson = False) -> None:
    """Check this machine, and print what a bug report needs.

    It lists the versions, devices, Java and extras found. Then it trains a tiny model on each device, and
    compares its answers with the CPU's. The status is 1 if a check fails.
    """
    from colonnade.system.machine import describe

    found = describe()
    if not as_json:
        say("\n".join(f"{name}: {_listed(value)}" for name, value in found.items()))
        if not found["java"]:
            say("Only Spark needs Java: version 17 or later.")
    checks: dict[str, dict[str, Any]] = {}
    if found["packages"].get("torch"):
        try:
            from colonnade.testing.devices import check_devices
        except (ImportError, OSError) as error:  # As when a library of torch's doesn't load.
            checks = {"import": {"passed": False, "result": f"{type(error).__name__}: {error}"}}
        else:
            checks = check_devices()
    if as_json:
        emit(to_json(found | {"checks": checks}))
    else:
        lines = [
            f"{name}: {'ok' if own['passed'] else 'FAILED'}. {own['result']}" for name, own in checks.items()
        ]
        say("\n".join(lines) or "torch is not installed, so nothing was trained.")
    if not all(each["passed"] for each in checks.values()):
        raise typer.Exit(1)


def _listed(value: object) -> str:
    if isinstance(value, dict):
        return ", ".join(f"{name} {own or 'missing'}" for name, own in value.items())
    return str(value or "missing")

import json

import pytest
import torch
from devices.simulated import simulated

pytestmark = pytest.mark.slow


def test_it_lists_what_is_installed_and_checks_each_device(run):
    with simulated("cuda"):
        found = json.loads(run("doctor", "--json").out)
    assert torch.__version__.startswith(found["packages"]["torch"]) and found["extra spark"]["pyspark"]
    assert list(found["checks"]) == ["network on cpu", "network on cuda:0 (Simulated)", "trees on cpu"]
    assert all(each["passed"] for each in found["checks"].values())


def test_a_device_that_fails_is_named_and_the_rest_are_checked(run):
    with simulated("mps") as device:
        device.most_bytes = 1
        out = run("doctor", status=1).out
    assert "network on mps: FAILED. DeviceFullError" in out and "trees on cpu: ok" in out

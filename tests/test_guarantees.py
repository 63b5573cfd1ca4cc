import re
from pathlib import Path

TESTS = Path(__file__).parent


def test_each_guarantee_names_tests_that_exist():
    page = (TESTS.parent / "docs" / "guarantees.md").read_text(encoding="utf-8")
    lines = [
        line.split() for line in (TESTS / "guarantees.txt").read_text().splitlines() if line[:1].isdigit()
    ]
    assert {number for number, _ in lines} == set(re.findall(r"^(\d+)\. ", page, re.MULTILINE))
    for _, test in lines:
        path, name = test.split("::")
        assert f"\ndef {name}(" in (TESTS.parent / path).read_text(encoding="utf-8"), test

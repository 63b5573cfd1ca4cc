# The quick tests on each system. The whole suite runs on Linux, with .ci/run.
name: Systems

on:
  push:
    branches: [main]
  pull_request:
  workflow_dispatch:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: true

defaults:
  run:
    shell: bash

jobs:
  quick:
    name: Quick tests on ${{ matrix.system }}
    runs-on: ${{ matrix.system }}
    timeout-minutes: 60
    strategy:
      fail-fast: false
      matrix:
        system: [ubuntu-latest, macos-latest, windows-latest]
    env:
      # The tests read their own files without naming an encoding. test_platforms.py covers a cp1252 console.
      PYTHONUTF8: "1"
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
          cache: pip
          cache-dependency-path: constraints.txt
      - name: Install OpenMP for LightGBM
        if: runner.os == 'macOS'
        run: brew install libomp
      - run: python -m pip install --constraint constraints.txt --editable ".[dev]"
      - if: runner.os != 'Windows'
        run: python -m pytest --quiet --numprocesses auto --dist loadfile -m "not slow"
      # coremltools has no wheel for Windows.
      - if: runner.os == 'Windows'
        run: >-
          python -m pytest --quiet --numprocesses auto --dist loadfile -m "not slow"
          --ignore-glob "*coreml*" -k "not coreml and not core_ml"

  wheels:
    name: Wheels for macOS and Windows
    runs-on: ubuntu-latest
    timeout-minutes: 15
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - run: python -m pip install uv
      - run: scripts/check-wheels

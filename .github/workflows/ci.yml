name: CI

on:
  push:
    branches: [main]
  pull_request:
  schedule:
    # Each job installs the newest Polars, some of whose calls that we use are unstable.
    - cron: "17 5 * * 1"

permissions:
  contents: read

jobs:
  check:
    runs-on: ubuntu-latest
    strategy:
      fail-fast: false
      matrix:
        step: [lint, test, slow, package, lowest, newest]
    steps:
      - uses: actions/checkout@v4
        with:
          fetch-depth: 0
      - uses: actions/setup-python@v5
        with:
          python-version: ${{ matrix.step == 'newest' && '3.15' || '3.11' }}
      - run: bash .ci/run ${{ matrix.step }}
        env:
          # The reference data is not in the repository.
          REGSTATS_REQUIRE_DATA: ""

  platforms:
    strategy:
      fail-fast: false
      matrix:
        os: [windows-latest, macos-latest]
    runs-on: ${{ matrix.os }}
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
      - run: python -m pip install -e ".[test]"
      - run: python examples/flights.py
      - run: python -m pytest

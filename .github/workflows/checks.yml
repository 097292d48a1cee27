name: Checks

on:
  push:
    branches: [main]
  pull_request:
  schedule:
    - cron: "17 4 * * 1"
  workflow_dispatch:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.event_name }}-${{ github.ref }}
  cancel-in-progress: true

jobs:
  tests:
    name: ${{ matrix.os }}, Python ${{ matrix.python }}, torch ${{ matrix.torch || 'latest' }}
    runs-on: ${{ matrix.os }}
    timeout-minutes: 45
    strategy:
      fail-fast: false
      matrix:
        include:
          - { os: ubuntu-latest, python: "3.11" }
          # The oldest torch supported. Types are checked against the latest only.
          - os: ubuntu-latest
            python: "3.11"
            torch: "2.9.*"
            select: --keywords "packages or integration or examples"
          - { os: ubuntu-24.04-arm, python: "3.13", select: --tags packages }
          - { os: macos-latest, python: "3.12", select: --tags packages }
          - { os: windows-latest, python: "3.12", select: --tags packages }
    steps:
      - uses: actions/checkout@v4
      - uses: ./.github/actions/setup
        with:
          python: ${{ matrix.python }}
          torch: ${{ matrix.torch }}
      - run: python tools/run.py tests ${{ matrix.select }}

  installs:
    if: github.event_name == 'schedule' || github.event_name == 'workflow_dispatch'
    runs-on: ubuntu-latest
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v4
      - uses: ./.github/actions/setup
      - run: python tools/run.py installs-all
      - run: python tools/run.py demo

name: Wheels

on:
  push:
    tags: ["v*"]
  workflow_dispatch:

permissions:
  contents: read

defaults:
  run:
    shell: bash

jobs:
  build:
    name: Build for ${{ matrix.platform }}
    runs-on: ${{ matrix.os }}
    container: ${{ matrix.container }}
    timeout-minutes: 20
    strategy:
      fail-fast: false
      matrix:
        include:
          - platform: linux-x86_64
            os: ubuntu-latest
            container: quay.io/pypa/manylinux_2_28_x86_64
          - platform: linux-aarch64
            os: ubuntu-24.04-arm
            container: quay.io/pypa/manylinux_2_28_aarch64
          - { platform: macos-arm64, os: macos-latest }
          - { platform: windows-amd64, os: windows-latest }
    steps:
      - uses: actions/checkout@v4
      - if: matrix.container
        run: echo /opt/python/cp311-cp311/bin >> "$GITHUB_PATH"
      - if: ${{ !matrix.container }}
        uses: ./.github/actions/setup
      - name: Tag the wheel for the one architecture that is compiled
        if: runner.os == 'macOS'
        run: |
          echo "MACOSX_DEPLOYMENT_TARGET=11.0" >> "$GITHUB_ENV"
          echo "_PYTHON_HOST_PLATFORM=macosx-11.0-arm64" >> "$GITHUB_ENV"
      - run: python tools/run.py build
      # The kernels share torch's OpenMP runtime. A vendored copy would be a second thread pool.
      - name: Retag as manylinux, without vendoring libgomp
        if: matrix.container
        run: |
          auditwheel repair --exclude libgomp.so.1 --wheel-dir dist dist/*-linux_*.whl
          rm dist/*-linux_*.whl
      - uses: actions/upload-artifact@v4
        with:
          name: ${{ matrix.platform }}
          path: dist/
          if-no-files-found: error

  use:
    name: Install and train on ${{ matrix.platform }}
    needs: build
    runs-on: ${{ matrix.os }}
    timeout-minutes: 20
    strategy:
      fail-fast: false
      matrix:
        include:
          - { platform: linux-x86_64, os: ubuntu-latest }
          - { platform: linux-aarch64, os: ubuntu-24.04-arm }
          - { platform: macos-arm64, os: macos-latest }
          - { platform: windows-amd64, os: windows-latest }
    steps:
      - uses: actions/checkout@v4
      - uses: ./.github/actions/setup
        with:
          python: "3.13"
      - uses: actions/download-artifact@v4
        with:
          name: ${{ matrix.platform }}
          path: dist/
      - run: python -m pip install dist/*.whl
      - run: python tests/installs/use_install.py | tee report.json
      - name: Require the native kernels
        run: grep '"backend":."native' report.json

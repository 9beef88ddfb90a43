name: Wheels

on:
  push:
    tags: ["v*"]
  workflow_dispatch:

permissions:
  contents: read

jobs:
  wheel:
    runs-on: ubuntu-24.04
    container: debian:12 # a wheel needs a glibc as new as its builder's
    strategy:
      fail-fast: false
      matrix:
        python: ["3.10", "3.11", "3.12", "3.13", "3.14", "3.15"]
    env:
      UV_PYTHON: ${{ matrix.python }}
    steps:
      - run: >-
          apt-get update && apt-get install --yes git ca-certificates g++ cmake ninja-build
          libfmt-dev nlohmann-json3-dev zlib1g-dev libcli11-dev libdw-dev
      - uses: actions/checkout@v4
      - uses: astral-sh/setup-uv@v6
      - run: uv build --wheel
      - run: uvx --with patchelf auditwheel repair dist/tallygrad-*.whl
      - run: uvx --from wheelhouse/tallygrad-*.whl tallygrad --version
      - uses: actions/upload-artifact@v4
        with:
          name: wheel-${{ matrix.python }}
          path: wheelhouse/

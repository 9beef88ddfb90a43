name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  everything:
    runs-on: ubuntu-24.04
    container: debian:12 # the versions of the compiler and of the formatter are Debian's
    timeout-minutes: 90
    env:
      UV_TORCH_BACKEND: cpu # no test needs CUDA's gigabytes
    steps:
      - run: apt-get update && apt-get install --yes git ca-certificates
      - uses: actions/checkout@v4
      - run: git config --global --add safe.directory '*'
      - run: .ci/run

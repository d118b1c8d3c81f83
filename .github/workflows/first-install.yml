# Runs the README's two commands on a fresh machine of each supported system.
name: First install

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

jobs:
  demo-and-tests:
    strategy:
      fail-fast: false
      matrix:
        os: [ubuntu-latest, macos-latest, windows-latest]
        python: ["3.11", "3.14"]
    runs-on: ${{ matrix.os }}
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v6
        with:
          persist-credentials: false
      - uses: astral-sh/setup-uv@v7
        with:
          python-version: ${{ matrix.python }}
      - name: Take PyTorch without CUDA
        if: runner.os == 'Linux'
        run: echo UV_FIND_LINKS=https://download.pytorch.org/whl/cpu/torch/ >> "$GITHUB_ENV"
      - name: Install OpenMP for LightGBM
        if: runner.os == 'macOS'
        run: brew install libomp
      - name: Demo
        run: uv run ktray search
      - name: Quick tests
        if: ${{ !cancelled() }}
        run: uv run --extra dev pytest

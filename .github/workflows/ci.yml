name: CI

on:
  push:
    branches: [main]
    tags: ["v*"]
  pull_request:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: true

jobs:
  make:
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    strategy:
      fail-fast: false
      matrix:
        target: [lint, test, test-nixpacks, test-podman5, test-release]
    # The lab takes Debian's packages, and makes namespaces and cgroups. Its disks cannot be on overlayfs.
    container:
      image: rust:1.95-bookworm
      options: --privileged --init --cgroupns=host
    steps:
      - uses: actions/checkout@v4
      - uses: mamba-org/setup-micromamba@v2
        with:
          micromamba-binary-path: /usr/local/bin/micromamba
      - run: git config --global --add safe.directory '*' && rustup component add clippy rustfmt
      - run: make ${{ matrix.target }}
      - uses: actions/upload-artifact@v4
        if: matrix.target == 'test-release'
        with:
          name: dist
          path: dist/

name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: true

jobs:
  check:
    runs-on: ubuntu-24.04
    timeout-minutes: 90
    container:
      # Debian with Go, gcc, g++, make, git and Python 3.
      image: golang:1.26-bookworm
      # The tests make sandboxes and network namespaces, and kill processes whose children somebody must reap.
      options: --privileged --init --shm-size 1g
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - name: Let git read a checkout that the runner's user owns
        run: git config --global --add safe.directory "$GITHUB_WORKSPACE"
      - uses: dtolnay/rust-toolchain@stable
      - uses: mamba-org/setup-micromamba@v2
        with:
          micromamba-binary-path: /usr/local/bin/micromamba
          init-shell: none
      - uses: actions/cache@v4
        with:
          path: |
            ~/.cache/lockstep
            ~/.cache/go-build
            ~/.cache/huggingface
            /go/pkg/mod
          key: ci-${{ hashFiles('.ci/install-tool', 'go.sum') }}
          restore-keys: ci-
      - run: .ci/run

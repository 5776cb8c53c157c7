# Builds what a release of kimg consists of.
name: Packages

on:
  push:
    tags: ["v*"]
  workflow_dispatch:

permissions:
  contents: read

jobs:
  linux:
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 60
    strategy:
      matrix:
        include:
          - { runner: ubuntu-24.04, goals: agent-arm64 dist }
          - { runner: ubuntu-24.04-arm, goals: dist }
    steps:
      - uses: actions/checkout@v7
        with:
          persist-credentials: false
      - run: make ${{ matrix.goals }}
      - uses: actions/upload-artifact@v7
        with:
          name: linux-${{ runner.arch }}
          path: dist

  macos:
    runs-on: macos-15
    timeout-minutes: 60
    strategy:
      matrix:
        include:
          - { architecture: amd64, target: x86_64-apple-darwin }
          - { architecture: arm64, target: aarch64-apple-darwin }
    env:
      TARGET: ${{ matrix.target }}
      ARCHIVE: kimg-darwin-${{ matrix.architecture }}.tar.gz
    steps:
      - uses: actions/checkout@v7
        with:
          persist-credentials: false
      - run: rustup target add "$TARGET"
      - run: cargo build --locked --release -p kimg --target "$TARGET"
      - run: tar -czf "$ARCHIVE" LICENSE -C "target/$TARGET/release" kimg
      - uses: actions/upload-artifact@v7
        with:
          name: darwin-${{ matrix.architecture }}
          path: ${{ env.ARCHIVE }}

# A tag such as v0.1.0 makes a draft release, with a package for each platform.
name: release

on:
  push:
    tags: ["v*"]

permissions:
  contents: read

jobs:
  check:
    uses: ./.github/workflows/ci.yml

  # Debian 12 is old enough to build for Amazon Linux 2023's glibc, and the runners themselves are not.
  functions:
    strategy:
      matrix:
        runner: [ubuntu-24.04, ubuntu-24.04-arm]
    runs-on: ${{ matrix.runner }}
    container: rust:1.100-bookworm
    steps:
      - uses: actions/checkout@v5
      - run: infra/build-functions.sh
      - uses: actions/upload-artifact@v4
        with:
          name: functions-${{ matrix.runner }}
          path: dist/functions

  package:
    needs: functions
    strategy:
      matrix:
        runner: [ubuntu-24.04, ubuntu-24.04-arm]
    runs-on: ${{ matrix.runner }}
    container: rust:1.100-bookworm
    steps:
      - uses: actions/checkout@v5
      - uses: actions/download-artifact@v5
        with:
          pattern: functions-*
          merge-multiple: true
          path: dist/functions
      - run: infra/package.sh --prebuilt
      - name: Check that the tag is the version
        run: test "v$(target/release/spyhop --version | cut -d' ' -f2)" = "$GITHUB_REF_NAME"
      - uses: actions/upload-artifact@v4
        with:
          name: package-${{ matrix.runner }}
          path: dist/*.tar.gz

  publish:
    needs: [check, package]
    runs-on: ubuntu-24.04
    permissions:
      contents: write
    steps:
      - uses: actions/download-artifact@v5
        with:
          pattern: package-*
          merge-multiple: true
      - env:
          GH_TOKEN: ${{ github.token }}
          GH_REPO: ${{ github.repository }}
        run: |
          sha256sum -- *.tar.gz > SHA256SUMS
          gh release create "$GITHUB_REF_NAME" --draft --verify-tag --generate-notes ./*.tar.gz SHA256SUMS

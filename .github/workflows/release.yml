# Builds a wheel and an archive for each system, and attaches them to a draft release. It publishes nothing.
name: release

on:
  push:
    tags: ["v*"]
  workflow_dispatch:

permissions:
  contents: read

jobs:
  build:
    strategy:
      fail-fast: false
      matrix:
        include:
          # Zig links against an old glibc, so the binary also runs on old systems.
          - { runner: ubuntu-24.04, target: x86_64-unknown-linux-gnu, options: --zig --compatibility manylinux2014 }
          - { runner: ubuntu-24.04-arm, target: aarch64-unknown-linux-gnu, options: --zig --compatibility manylinux2014 }
          - { runner: macos-15, target: aarch64-apple-darwin, options: "" }
          - { runner: macos-15-intel, target: x86_64-apple-darwin, options: "" }
    runs-on: ${{ matrix.runner }}
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
      - run: rustup default stable
      - run: pip install --constraint .ci/requirements.txt maturin ziglang
      - run: maturin build --out dist ${{ matrix.options }}
      - name: Try the wheel, and archive its binary
        env:
          TARGET: ${{ matrix.target }}
        run: |
          python -m venv "$RUNNER_TEMP/tried"
          "$RUNNER_TEMP/tried/bin/pip" install --no-index dist/*.whl
          attestor="$RUNNER_TEMP/tried/bin/attestor"
          "$attestor" demo
          version=$("$attestor" --version | cut -d ' ' -f 2)
          if [[ $GITHUB_REF_TYPE == tag && $GITHUB_REF_NAME != "v$version" ]]; then
            echo "the tag is $GITHUB_REF_NAME, and Cargo.toml says $version" >&2
            exit 1
          fi
          name="attestor-$version-$TARGET"
          mkdir "$name"
          cp -R "$attestor" README.md CHANGELOG.md docs "$name"
          tar -czf "dist/$name.tar.gz" "$name"
      - uses: actions/upload-artifact@v4
        with:
          name: ${{ matrix.target }}
          path: dist

  draft:
    if: github.ref_type == 'tag'
    needs: build
    runs-on: ubuntu-24.04
    permissions:
      contents: write
    steps:
      - uses: actions/download-artifact@v4
        with:
          merge-multiple: true
      - env:
          GH_TOKEN: ${{ github.token }}
          GH_REPO: ${{ github.repository }}
        run: |
          sha256sum -- *.whl *.tar.gz > SHA256SUMS
          gh release create "$GITHUB_REF_NAME" --draft --notes "See CHANGELOG.md." ./*

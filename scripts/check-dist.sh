#!/bin/sh
# Installs the archive outside the checkout, binds it to the oldest glibc, and runs the example job with it.
set -eu
cd "$(dirname "$0")/.."
toolchain="$(echo "$PWD"/.tools/conda/glibc-*)"
libraries="$(echo "$toolchain"/*-conda-linux-gnu/sysroot/lib64)"
home="$(mktemp -d)"
trap 'rm -rf "$home"' EXIT

tar xzf dist/tidewright-*.tar.gz --strip-components=1 -C "$home"
(cd "$home" && sha256sum --check --quiet SHA256SUMS)
PREFIX="$home/prefix" "$home/install.sh"
for program in "$home"/prefix/bin/*; do
  "$toolchain/bin/patchelf" --set-interpreter "$(echo "$libraries"/ld-2.*.so)" "$program"
  "$toolchain/bin/patchelf" --force-rpath --set-rpath "$libraries:$toolchain/lib" "$program"
done
TIDEWRIGHT="$home/prefix/bin/tidewright" python3 -m pytest -q e2e/tests/test_install.py

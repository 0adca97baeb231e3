#!/bin/sh
# Builds against an old glibc, and packs the agent, the plugins and their checksums into dist/.
set -eu
cd "$(dirname "$0")/.."
GLIBC=2.17
toolchain="$PWD/.tools/conda/glibc-$GLIBC"
arch="$(uname -m)"
build=target/dist/release

if [ ! -d "$toolchain" ]; then
  command -v micromamba >/dev/null || { echo "make dist needs micromamba; make install does not" >&2; exit 1; }
  platform="linux-$(echo "$arch" | sed 's/x86_64/64/')"
  micromamba create --yes --quiet --prefix "$toolchain" --override-channels --channel conda-forge \
    "gcc_$platform" "sysroot_$platform=$GLIBC" patchelf
fi
compiler="$toolchain/bin/$arch-conda-linux-gnu-gcc"
host="$(rustc --print host-tuple)"
CC="$compiler" cargo build --locked --release --workspace --target-dir target/dist \
  --config "target.$host.linker='$compiler'"

name="tidewright-$($build/tidewright version | sed 's/.* v//')-linux-$arch"
rm -rf dist
mkdir -p "dist/$name/completions" "dist/$name/examples"
cp LICENSE agent/src/web/vendor/*.LICENSE README.md scripts/install.sh $build/tidewright "dist/$name"
for plugin in plugins/*; do cp "$build/tidewright-${plugin#plugins/}" "dist/$name"; done
for shell in bash zsh fish; do $build/tidewright completions $shell >"dist/$name/completions/$shell"; done
cp -r examples/agent.hcl examples/policies examples/nomad-acl.hcl examples/tidewright.* examples/alerts.yml \
  examples/grafana-dashboard.json "dist/$name/examples"

cd dist
# The compiler has written its own directory into each executable.
"$toolchain/bin/patchelf" --remove-rpath "$name"/tidewright*
(cd "$name" && sha256sum tidewright* >SHA256SUMS)
tar czf "$name.tar.gz" "$name"
rm -r "$name"
sha256sum "$name.tar.gz" | tee "$name.tar.gz.sha256"

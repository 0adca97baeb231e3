#!/bin/sh
# Packs the release build into dist/: the agent, the plugins and their checksums.
set -eu
cd "$(dirname "$0")/.."
name="tidewright-$(target/release/tidewright version | sed 's/.* v//')-$(uname -s | tr '[:upper:]' '[:lower:]')-$(uname -m)"
rm -rf "dist/$name"
mkdir -p "dist/$name"
cp LICENSE agent/src/web/vendor/*.LICENSE README.md target/release/tidewright "dist/$name"
for plugin in plugins/*; do cp "target/release/tidewright-${plugin#plugins/}" "dist/$name"; done
cd dist
(cd "$name" && sha256sum tidewright* >SHA256SUMS)
tar czf "$name.tar.gz" "$name"
rm -r "$name"
sha256sum "$name.tar.gz" | tee "$name.tar.gz.sha256"

#!/bin/sh
# Copies the agent and its plugins into $PREFIX/bin, and shell completions into $PREFIX/share.
# The argument is the directory that has the executables. The default is this script's own, as in the archive.
set -eu
from="${1:-$(dirname "$0")}"
prefix="${PREFIX:-/usr/local}"

mkdir -p "$prefix/bin"
for program in "$from"/tidewright*; do
  if [ -f "$program" ] && [ -x "$program" ]; then install "$program" "$prefix/bin"; fi
done

completions() {
  mkdir -p "$(dirname "$prefix/share/$2")"
  "$prefix/bin/tidewright" completions "$1" >"$prefix/share/$2"
}
completions bash bash-completion/completions/tidewright
completions zsh zsh/site-functions/_tidewright
completions fish fish/vendor_completions.d/tidewright.fish
echo "Installed $("$prefix/bin/tidewright" version) in $prefix/bin"

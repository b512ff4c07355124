#!/usr/bin/env bash
# Makes the release package for this machine, dist/spyhop-VERSION-SYSTEM.tar.gz, and prints its path.
#
#   infra/package.sh [x86_64] [arm64]    the architectures of the functions in it; default: this machine's
#   infra/package.sh --prebuilt          takes the functions that are in dist/functions/
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."

if [[ ${1:-} != --prebuilt ]]; then
  rm -rf dist/functions
  infra/build-functions.sh "$@"
fi
"${CARGO:-cargo}" build --release --locked --package=spyhop --package=spyhop-{trigger,scheduler,worker,api}-function
spyhop=${CARGO_TARGET_DIR:-target}/release/spyhop
name=spyhop-$("$spyhop" --version | cut -d' ' -f2)-$(uname -sm | tr 'A-Z ' 'a-z-' | sed s/aarch64/arm64/)

package=dist/$name
rm -rf "$package"
mkdir -p "$package"/{bin,lib,share/spyhop/infra}
cp "$spyhop" "$package/bin/"
cp -R dist/functions "$package/lib/spyhop"
chmod 755 "$package"/lib/spyhop/*/*
cp -R LICENSE README.md docs examples "$package/share/spyhop/"
cp -R infra/{template.yaml,artifacts.yaml,spyhop.example.yaml,Containerfile,export.sh,examples} "$package/share/spyhop/infra/"
tar -C dist -czf "$package.tar.gz" "$name"
rm -rf "$package"
echo "$package.tar.gz"

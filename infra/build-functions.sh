#!/usr/bin/env bash
# Builds the four functions into dist/functions/ARCHITECTURE/.
#
#   infra/build-functions.sh [x86_64] [arm64]    default: this machine's
#
# Linux builds its own architecture with cargo. Anything else needs cargo-lambda
# (`pip install cargo-lambda`), as does a Linux whose glibc is too new: set CROSS=1 there.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."
target=${CARGO_TARGET_DIR:-target}
host_architecture=$(uname -m | sed s/aarch64/arm64/)
functions=(spyhop-trigger spyhop-scheduler spyhop-worker spyhop-api)
packages=(--package=spyhop-{trigger,scheduler,worker,api}-function)

for architecture in "${@:-$host_architecture}"; do
  case $architecture in
    x86_64 | arm64) ;;
    *) echo "error: the architecture is x86_64 or arm64, not $architecture" >&2 && exit 2 ;;
  esac
  if [[ $(uname) == Linux && $architecture == "$host_architecture" && -z ${CROSS:-} ]]; then
    # Includes the CLI, so that package.sh's build selects the same features and recompiles nothing.
    "${CARGO:-cargo}" build --release --locked "${packages[@]}" --package=spyhop
    binary_pattern=$target/release/NAME
  else
    cargo lambda build --release --locked "--${architecture/_/-}" --lambda-dir "$target/lambda" "${packages[@]}"
    binary_pattern=$target/lambda/NAME/bootstrap
  fi
  mkdir -p "dist/functions/$architecture"
  for name in "${functions[@]}"; do
    binary=${binary_pattern%NAME*}$name${binary_pattern##*NAME}
    glibc=$(LC_ALL=C grep -aoE 'GLIBC_2\.[0-9]+' "$binary" | cut -d. -f2 | sort -n | tail -1)
    if ((glibc > 34)); then
      echo "error: $name needs glibc 2.$glibc, and Amazon Linux 2023 has 2.34: build with CROSS=1" >&2
      exit 1
    fi
    install -m 755 "$binary" "dist/functions/$architecture/$name"
  done
done

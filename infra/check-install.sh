#!/usr/bin/env bash
# Installs spyhop outside the checkout, and checks that it runs a workflow embedded and deploys to MiniStack.
#
#   infra/check-install.sh dist/spyhop-VERSION-SYSTEM.tar.gz
#   infra/check-install.sh git [FLAG...]    `cargo install --git` from a clone of HEAD that is then deleted
set -euo pipefail
# shellcheck source=localstack/lib.sh
source "$(dirname "${BASH_SOURCE[0]}")/../localstack/lib.sh"
[[ $# -ge 1 ]] || fail "give a package, or \`git\`"

temp_directory=$(mktemp -d)
trap 'jobs -p | xargs -r kill; wait; rm -rf "$temp_directory"' EXIT
mkdir "$temp_directory"/{prefix,work}
if [[ $1 == git ]]; then
  git clone --quiet "$root" "$temp_directory/clone"
  cargo install --locked --git "file://$temp_directory/clone" --root "$temp_directory/prefix" "${@:2}" spyhop
  rm -rf "$temp_directory/clone"
else
  tar -xzf "$1" -C "$temp_directory/prefix" --strip-components 1
fi

port=$(python3 -c 'import socket; s = socket.socket(); s.bind(("127.0.0.1", 0)); print(s.getsockname()[1])')
"$root/localstack/ministack" --install
AUTH=true TMPDIR=$temp_directory "$root/localstack/ministack" "$port" 2>"$temp_directory/emulator.log" &
emulator=$!

unset "${!SPYHOP_@}"
cd "$temp_directory/work"
spyhop=$temp_directory/prefix/bin/spyhop
printf 'tasks:\n  hello:\n    shell: echo hello\n' >hello.yaml
"$spyhop" run hello.yaml

use_emulator "http://127.0.0.1:$port"
wait_for_emulator "$emulator"
"$spyhop" deploy --stack installed --yes
"$spyhop" doctor --stack installed
"$spyhop" apply hello.yaml --online --stack installed
"$spyhop" start hello --wait --stack installed
"$spyhop" destroy --stack installed --delete-data installed --yes
echo "The installation works."

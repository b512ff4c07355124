#!/usr/bin/env bash
# Checks the templates with cfn-lint and checkov, and the GitHub workflows with actionlint.
# The first call installs those under .tools/.
#
#   infra/lint.sh [SPYHOP]    the spyhop binary to render with; by default cargo builds it
set -euo pipefail
# shellcheck source=localstack/lib.sh
source "$(dirname "${BASH_SOURCE[0]}")/../localstack/lib.sh"
spyhop=${1:+$(realpath "$1")}
cd "$root"

for tool in cfn-lint checkov; do
  install_python_packages "$tools/$tool" "infra/requirements/$tool.txt" python3
done
PATH=$PATH:$tools/actionlint/bin
if ! command -v actionlint >/dev/null; then
  command -v micromamba >/dev/null || fail "install actionlint, or micromamba to fetch it from conda-forge"
  micromamba create --quiet --yes --prefix "$tools/actionlint" --channel conda-forge actionlint=1.7.12
fi
if [[ -z $spyhop ]]; then
  "${CARGO:-cargo}" build --locked -p spyhop
  spyhop=${CARGO_TARGET_DIR:-target}/debug/spyhop
fi

# The example has a group of every runtime, and so every resource that a stack can have.
temp_directory=$(mktemp -d)
trap 'rm -rf "$temp_directory"' EXIT
"$spyhop" deploy --print-template --settings infra/spyhop.example.yaml >"$temp_directory/every-group.yaml"
templates=(infra/template.yaml infra/artifacts.yaml "$temp_directory/every-group.yaml")

# I1004 says to pass a large template through S3, which `spyhop deploy` does.
"$tools/cfn-lint/bin/cfn-lint" --include-checks I --ignore-checks I1004 --template "${templates[@]}"
"$tools/checkov/bin/checkov" --skip-download --quiet --compact --framework cloudformation --file "${templates[@]}"
actionlint .github/workflows/*.yml infra/examples/*.yml

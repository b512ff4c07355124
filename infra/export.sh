#!/usr/bin/env bash
# Writes the artifacts for a custom deployment pipeline: the plain template, the functions' zip files, and a
# build context for the worker image. It reads ./spyhop.yaml if there is one, and calls no AWS API.
#
#   export.sh FUNCTIONS OUT    FUNCTIONS is a package's lib/spyhop/ARCHITECTURE, or dist/functions/ARCHITECTURE
set -euo pipefail
[[ $# == 2 ]] || { echo "usage: $0 FUNCTIONS OUT" >&2 && exit 2; }
functions=$1 out=$2

mkdir -p "$out/image"
"${SPYHOP:-spyhop}" deploy --print-template >"$out/template.yaml"
cp "$(dirname "${BASH_SOURCE[0]}")/Containerfile" "$functions/spyhop-worker" "$out/image/"
chmod 755 "$out/image/spyhop-worker"
for name in trigger scheduler api worker; do
  # The entry's timestamp is constant, so the zip file is reproducible.
  python3 - "$functions/spyhop-$name" "$out/$name.zip" <<'PYTHON'
import pathlib, sys, zipfile

entry = zipfile.ZipInfo("bootstrap")
entry.external_attr = 0o100755 << 16
with zipfile.ZipFile(sys.argv[2], "w") as archive:
    archive.writestr(entry, pathlib.Path(sys.argv[1]).read_bytes(), zipfile.ZIP_DEFLATED)
PYTHON
done

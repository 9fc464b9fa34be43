#!/bin/sh
# Rewrites the image's pins from pyproject.toml, with uv. Existing pins stay unless --upgrade is given.
set -eu
cd "$(dirname "$0")/../.."

pin() {
    uv pip compile --quiet --python-version 3.11.7 --python-platform x86_64-manylinux_2_28 \
        --only-binary :all: --no-annotate --custom-compile-command deploy/image/pin.sh "$@"
}

pin pyproject.toml --extra avro --extra redis -o deploy/image/requirements.txt "$@"
echo hatchling | pin - -o deploy/image/build-requirements.txt "$@"

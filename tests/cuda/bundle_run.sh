#!/bin/bash
# Checks the GPU of this node. It needs Python 3.9 or later, and no compiler. `run --help` lists its flags.
set -euo pipefail
here=$(dirname "$(realpath "$0")")
libraries=$(mktemp -d)
trap 'rm -rf "$libraries"' EXIT
tar -xzf "$here/libraries.tar.gz" -C "$libraries" --no-same-owner
"${PYTHON:-python3}" -B "$here/tests/cuda/gpu_check.py" "$here/bin" --find-cuda @CUDA_MAJOR@ --libraries "$libraries/lib" "$@"

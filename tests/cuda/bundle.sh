#!/bin/bash
# Usage: bundle.sh PROGRAMS PLUG-IN CUDA_MAJOR. `make bundle` also passes CC and PROBE_FLAGS.
# Makes bundle/: the built programs, every library that they need but NVIDIA's, and the script that checks a GPU.
set -euo pipefail
LIMIT_BYTES=30000000
# These belong to the node's own C library, or NVIDIA's libraries need the node's own.
SYSTEM_LIBRARIES='^lib(c|m|dl|rt|pthread|gcc_s|stdc\+\+)\.so'

read -ra compile <<<"$CC $PROBE_FLAGS"
stage=$(mktemp -d)
trap 'rm -rf "$stage"' EXIT
rm -rf bundle
mkdir -p bundle/bin "$stage/lib"
install -s "$1"/{trainer,check_ops,check_pipeline,make_jpegs} bundle/bin
install -s "$2" bundle/bin/trainer-cuda.so

# The loader names each library and all that those need in their turn. They travel packed, since OpenBLAS alone is
# larger than the bundle's limit.
"${compile[@]}" -x c - -Wl,--no-as-needed -lopenblas -o "$stage/probe" <<<'int main(void) {}'
ldd "$stage/probe" "$1"/{trainer,check_ops} | while read -r name arrow path _; do
    [[ $arrow != "=>" || $name =~ $SYSTEM_LIBRARIES ]] || cp -L "$path" "$stage/lib/$name"
done
tar -czf bundle/libraries.tar.gz -C "$stage" lib

cp -r --parents LICENSE cfg/net.{cfg,data} data bench/{torch_peer.py,workloads} tools/nvidia_packages.py tests/{run.py,vectors} \
    tests/cli/{program,scenes,support,test_vectors}.py tests/cuda/{*.py,smooth.cfg} bundle
sed "s/@CUDA_MAJOR@/$3/" tests/cuda/bundle_run.sh >bundle/run
chmod +x bundle/run
# shellcheck disable=SC2016 # make expands it.
printf 'gpu-check:\n\t./run $(PEER_PYTHON:%%=--peer-python %%) $(GPU_CHECK)\n' >bundle/Makefile

bytes=$(du -sb bundle | cut -f 1)
((bytes < LIMIT_BYTES)) || { echo "bundle/ has $bytes bytes, which is past its limit of $LIMIT_BYTES." >&2 && exit 1; }
echo "bundle/ is $((bytes / 1000000)) MB, for CUDA $3. Copy it to the GPU node, and run: bundle/run --minutes 9"

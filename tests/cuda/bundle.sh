#!/bin/bash
# Makes bundle/: a copy of the project with every library that it needs but CUDA's, for a node with no network.
# `make bundle` passes CC, PROBE_FLAGS and LIBRARIES.
set -euo pipefail
LIMIT_BYTES=40000000
HEADERS=(cblas.h openblas_config.h stb/stb_image.h stb/stb_image_write.h stb/stb_easy_font.h jpeglib.h jconfig.h
    jmorecfg.h jerror.h zlib.h zconf.h cjson/cJSON.h cmocka.h)
# These belong to the node's own C library and compiler.
SYSTEM_LIBRARIES='^lib(c|m|dl|rt|pthread|gomp|gcc_s|stdc\+\+)\.so'

read -ra compile <<<"$CC $PROBE_FLAGS"
read -ra linked <<<"$LIBRARIES -lopenblas -lcmocka"
stage=$(mktemp -d)
trap 'rm -rf "$stage"' EXIT

for header in "${HEADERS[@]}"; do
    found=$("${compile[@]}" -M -x c - <<<"#include <$header>" | tr ' ' '\n' | grep "/$header$" | sed -n 1p)
    install -D -m 644 "$found" "$stage/.deps/include/$header"
done

# The loader names each library and all that those need in their turn.
mkdir "$stage/.deps/lib"
"${compile[@]}" -x c - -Wl,--no-as-needed "${linked[@]}" -o "$stage/probe" <<<'int main(void) {}'
ldd "$stage/probe" | while read -r name arrow path _; do
    [[ $arrow == "=>" && ! $name =~ $SYSTEM_LIBRARIES ]] || continue
    cp -L "$path" "$stage/.deps/lib/$name"
    ln -s "$name" "$stage/.deps/lib/${name%%.so*}.so"
done

rm -rf bundle
mkdir bundle
for part in Makefile LICENSE README.md include src cfg data docs tests bench tools; do
    [[ ! -e $part ]] || tar -c --exclude=__pycache__ "$part" | tar -x -C bundle
done
tar -czf bundle/libraries.tar.gz -C "$stage" .deps
cat >bundle/GNUmakefile <<'MAKEFILE'
# make reads this first. The libraries travel packed, since OpenBLAS alone is near the bundle's limit.
$(if $(wildcard .deps/lib),,$(shell tar -xzf libraries.tar.gz --no-same-owner))
include Makefile
MAKEFILE

bytes=$(du -sb bundle | cut -f 1)
((bytes < LIMIT_BYTES)) || { echo "bundle/ has $bytes bytes, which is past its limit of $LIMIT_BYTES." >&2 && exit 1; }
echo "bundle/ is $((bytes / 1000000)) MB. Copy it to the GPU node, and run \`make gpu-check\` in it."

# shellcheck shell=bash
# Brings packages into .deps/ without root. The build looks only in .deps/include, .deps/lib and .deps/bin, which hold
# links to the unpacked files. Deleting .deps/ undoes it all.
shopt -s nullglob

# expose include|lib PATH...
expose() {
    local path
    mkdir -p ".deps/$1"
    for path in "${@:2}"; do
        [[ ! -e $path ]] || ln -sfnr "$path" ".deps/$1/${path##*/}"
    done
}

# A script, not a link: these programs find their own files from the path that they were started by.
# expose_program NAME PATH [VARIABLE=VALUE...]
expose_program() {
    mkdir -p .deps/bin
    { printf '#!/bin/bash\nexec env' && printf ' %q' "${@:3}" "$PWD/$2" && printf ' "$@"\n'; } >".deps/bin/$1"
    chmod +x ".deps/bin/$1"
}

# A -dev package's libx.so is a link to the run-time library, which may have been installed already.
fix_library_links() {
    local link target folder
    for link in "$1"/usr/{lib/*-linux-*,lib64}/*.so; do
        [[ -L $link ]] || continue
        target=$(basename "$(readlink "$link")")
        for folder in {"$1",}{/usr,}/{lib/*-linux-*,lib64}; do
            [[ -e $folder/$target ]] && ln -sfnr "$folder/$target" "$link" && break
        done
    done
}

# apt works with lists and a cache of our own, so that the system's may be empty or stale. It still knows what is
# installed, and so fetches only the dependencies that are absent.
unpack_apt() {
    local state=$PWD/.deps/apt root=.deps/debian package
    local apt=(apt-get -q -o "Dir::State::Lists=$state/lists" -o "Dir::Cache=$state" -o Debug::NoLocking=true)
    echo "Unpacking into .deps/: $*"
    mkdir -p "$state/lists/partial" "$state/archives/partial" "$root" || return
    "${apt[@]}" update >"$state.log" 2>&1 # One unreachable source fails this, and yet the rest may serve.
    if ! "${apt[@]}" install -y --download-only --reinstall --no-install-recommends "$@" >>"$state.log" 2>&1; then
        tail -n 5 "$state.log" >&2
        return 1
    fi
    for package in "$state"/archives/*.deb; do
        case ${package##*/} in
        libc6* | libc-*) ;; # An upgrade that came along. The C library must be the one that its loader belongs to.
        *) dpkg-deb -x "$package" "$root" || return ;;
        esac
    done
    rm -rf "$state"
    fix_library_links "$root"
    expose include "$root"/usr/include/* "$root"/usr/include/*-linux-*/{*.h,openblas-*/*.h}
    expose lib "$root"{/usr,}/lib/*-linux-*/{*.so*,openblas-*/libopenblas.so*}
    for package in "$root"/usr/bin/python3.{?,??}; do
        expose_program python3 "$package" "LD_LIBRARY_PATH=$PWD/.deps/lib"
    done
}

unpack_dnf() {
    local downloads=.deps/dnf root=.deps/rpm package
    (($# > 0)) || return 0
    echo "Unpacking into .deps/: $*"
    mkdir -p "$downloads" "$root" || return
    dnf -q download --setopt=strict=0 --resolve --arch "$(uname -m),noarch" --destdir "$downloads" "$@" </dev/null
    for package in "$downloads"/*.rpm; do
        [[ ${package##*/} == glibc* ]] || rpm2cpio "$package" | cpio --quiet -idu -D "$root" || return
        chmod -R u+w "$root"
    done
    rm -rf "$downloads"
    fix_library_links "$root"
    expose include "$root"/usr/include/{*,openblas/*.h}
    expose lib "$root"/usr/lib64/*.so*
}

# unpack_conda ENVIRONMENT PACKAGE...: from conda-forge alone, into .deps/ENVIRONMENT.
unpack_conda() {
    local prefix=.deps/$1 conda verb=create
    (($# > 1)) || return 0
    conda=${MAMBA_EXE:-${CONDA_EXE:-$(command -v micromamba || command -v mamba || command -v conda)}}
    [[ -n $conda ]] || return 1
    [[ ! -d $prefix/conda-meta ]] || verb=install
    echo "Installing into $prefix from conda-forge: ${*:2}"
    "$conda" "$verb" -q -y -p "$PWD/$prefix" --override-channels -c conda-forge "${@:2}" </dev/null || return
    case $1 in
    compiler) expose_program cc "$prefix/bin/gcc" && echo 'CC := .deps/bin/cc' >.deps/compiler.mk ;;
    python) expose_program python3 "$prefix/bin/python3" ;;
    libraries) expose include "$prefix"/include/* && expose lib "$prefix"/lib/*.so* ;;
    esac
}

# The Red Hat family has stb and cJSON only in EPEL, and conda-forge has neither. These are their authors' own files.
# need | the file, under SOURCE_MIRROR | its SHA-256
STB=nothings/stb/5c205738c191bcb0abc65c4febfa9bd25ff35234
SOURCES="stb|$STB/stb_image.h|594c2fe35d49488b4382dbfaec8f98366defca819d916ac95becf3e75f4200b3
stb|$STB/stb_image_write.h|cbd5f0ad7a9cf4468affb36354a1d2338034f2c12473cf1a8e32053cb6914a05
stb|$STB/stb_easy_font.h|7b48b52a316477766c0a7a096b33a29bcbd847b6fab4fabd32bb3fdb7cea1a60
cjson|DaveGamble/cJSON/v1.7.19/cJSON.h|25b0145150d500498e4d209cec69c18c42cf818bffcc54690be3b895a2a16dee
cjson|DaveGamble/cJSON/v1.7.19/cJSON.c|298581a04a36c0165da4b0aade235c23088cb2faa58651d720ea2f3706ed0b0d"

# unpack_source stb|cjson COMPILER...: a file that is in .deps/source/NEED/ already is not downloaded.
unpack_source() {
    local folder=.deps/source/$1 need file sum address
    mkdir -p "$folder" || return
    while IFS='|' read -r need file sum; do
        [[ $need == "$1" ]] || continue
        address=${SOURCE_MIRROR:-https://raw.githubusercontent.com}/$file file=$folder/${file##*/}
        [[ -e $file ]] || curl -fsSL --connect-timeout 20 -o "$file" "$address" </dev/null
        sha256sum --status -c <<<"$sum  $file" 2>/dev/null && continue
        rm -f "$file"
        echo "Could not get $address with the SHA-256 $sum. You can copy it to $file yourself." >&2
        return 1
    done <<<"$SOURCES"
    if [[ $1 == cjson ]]; then
        "${@:2}" -O2 -fPIC -DENABLE_LOCALES -c "$folder/cJSON.c" -o "$folder/cJSON.o" &&
            ar rcs "$folder/libcjson.a" "$folder/cJSON.o" && expose lib "$folder/libcjson.a" || return
    fi
    expose include "$folder"
}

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

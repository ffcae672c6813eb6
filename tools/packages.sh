#!/bin/bash
# Usage, from the top of the checkout: packages.sh check|setup build|formats|test...
#
# `check` names what is missing and changes nothing. `setup` installs it when run as root, and otherwise unpacks it
# into .deps/. UNPACK_ONLY=1 makes root unpack too. Neither calls sudo.
# The Makefile passes CC, PYTHON, BUILD and PROBE_FLAGS.
set -u
# shellcheck source=tools/unpack.sh
. "$(dirname "$0")/unpack.sh"

MANAGERS=(apt-get dnf pacman zypper conda)
# need | group | description | the packages for each of MANAGERS
NEEDS='compiler|build|a C compiler with OpenMP|gcc libc6-dev|gcc|gcc|gcc|gcc
openblas|build|OpenBLAS|libopenblas-dev|openblas-devel openblas-threads|openblas|openblas-devel|openblas
stb|build|stb_image|libstb-dev|stb-devel|stb|stb-devel|
jpeg|build|libjpeg-turbo|libjpeg-dev|libjpeg-turbo-devel|libjpeg-turbo|libjpeg8-devel|libjpeg-turbo
zlib|build|zlib|zlib1g-dev|zlib-devel|zlib|zlib-devel|zlib
cjson|build|cJSON|libcjson-dev|cjson-devel|cjson|cJSON-devel|
yaml|formats|libyaml, for data.yaml|libyaml-dev|libyaml-devel|libyaml|libyaml-devel|yaml
expat|formats|expat, for Pascal VOC and CVAT|libexpat1-dev|expat-devel|expat|libexpat-devel|expat
webp|formats|libwebp|libwebp-dev|libwebp-devel|libwebp|libwebp-devel|libwebp-base
tiff|formats|libtiff|libtiff-dev|libtiff-devel|libtiff|libtiff-devel|libtiff
cmocka|test|cmocka|libcmocka-dev|libcmocka-devel|cmocka|libcmocka-devel|cmocka
python|test|Python 3.9 or later|python3|python3|python|python3|python'

SCRATCH=${BUILD:-build}/probe
read -ra COMPILER <<<"${CC:-cc}"
read -ra USER_FLAGS <<<"${PROBE_FLAGS:-}"

use_unpacked_compiler() {
    [[ ${COMPILER[*]} != cc || ! -x .deps/bin/cc ]] || COMPILER=(.deps/bin/cc)
}

# builds "HEADER..." STATEMENTS [FLAG...], with the flags that setup.mk gives the real build.
builds() {
    local header
    use_unpacked_compiler
    {
        for header in stdio.h $1; do echo "#include <$header>"; done
        echo "int main(void) { $2 }"
    } >"$SCRATCH.c"
    "${COMPILER[@]}" -isystem .deps/include -isystem /usr/include/openblas "$SCRATCH.c" -o "$SCRATCH" -L.deps/lib \
        -Xlinker -rpath -Xlinker "$PWD/.deps/lib" -Xlinker --disable-new-dtags \
        ${USER_FLAGS[@]+"${USER_FLAGS[@]}"} "${@:3}" >>"$SCRATCH.log" 2>&1
}

# The program opens OpenBLAS at run time, so the probe does too. A cross compiler's probe cannot run: it links instead.
# Taking a function's address needs its declaration, which the cblas.h of another BLAS lacks.
has_openblas() {
    local name opened=0
    for name in libopenblasp libopenblaso libopenblas; do opened+=" || dlopen(\"$name.so.0\", RTLD_NOW)"; done
    builds "cblas.h dlfcn.h" "return !sizeof &openblas_get_corename || !($opened);" -ldl &&
        { OPENBLAS_NUM_THREADS=1 "$SCRATCH" 2>>"$SCRATCH.log" ||
            { (($? >= 126)) && builds cblas.h 'return !openblas_get_corename();' -lopenblas; }; }
}

has_python() {
    local python
    for python in .deps/bin/python3 "${PYTHON:-python3}"; do
        "$python" -c 'import sys, unittest; sys.exit(sys.version_info < (3, 9))' 2>>"$SCRATCH.log" && return
    done
    return 1
}

has() {
    case $1 in
    compiler) builds omp.h 'return omp_get_num_procs();' -fopenmp ;;
    openblas) has_openblas ;;
    stb) builds "stb/stb_image.h stb/stb_image_write.h stb/stb_easy_font.h" '' -lm ;;
    jpeg) builds jpeglib.h 'return JCS_EXT_RGB + !jpeg_std_error(0);' -ljpeg ;;
    zlib) builds zlib.h 'return !zlibVersion();' -lz ;;
    cjson) builds cjson/cJSON.h 'return !cJSON_Version();' -lcjson ;;
    yaml) builds yaml.h 'return !yaml_get_version_string();' -lyaml ;;
    expat) builds expat.h 'return !XML_ExpatVersion();' -lexpat ;;
    webp) builds webp/decode.h 'return !WebPGetDecoderVersion();' -lwebp ;;
    tiff) builds tiffio.h 'return !TIFFGetVersion();' -ltiff ;;
    cmocka) builds "stdarg.h stddef.h stdint.h setjmp.h cmocka.h" 'assert_true(1);' -lcmocka ;;
    python) has_python ;;
    esac
}

# Sets MISSING, and succeeds when it is empty.
nothing_is_missing() {
    local need group
    MISSING=""
    mkdir -p "$(dirname "$SCRATCH")" && : >"$SCRATCH.log" || exit 1
    while IFS='|' read -r need group _; do
        [[ " $WANTED " != *" $group "* ]] || has "$need" || MISSING+=" $need"
    done <<<"$NEEDS"
    [[ -z $MISSING ]]
}

# column NUMBER NEEDS: that column of the table, a line for each of those needs.
column() {
    local need
    for need in $2; do grep "^$need|" <<<"$NEEDS" | cut -d '|' -f "$1"; done
}

# packages MANAGER NEEDS
packages() {
    local index
    for index in "${!MANAGERS[@]}"; do
        [[ ${MANAGERS[index]} != "$1" ]] || column $((index + 4)) "$2" | xargs
    done
}

system_manager() {
    local manager
    for manager in apt-get dnf pacman zypper; do
        command -v "$manager" >/dev/null && echo "$manager" && return
    done
}

install_command() {
    case $1 in
    apt-get) echo "apt-get update; apt-get install -y --no-install-recommends $(packages "$1" "$MISSING")" ;;
    dnf) echo "dnf install -y $(packages "$1" "$MISSING")" ;;
    pacman) echo "pacman -S --needed --noconfirm $(packages "$1" "$MISSING")" ;;
    zypper) echo "zypper --non-interactive install $(packages "$1" "$MISSING")" ;;
    esac
}

say_missing() {
    echo "Missing: $(column 3 "$MISSING" | paste -sd , - | sed 's/,/, /g')."
}

give_up() {
    say_missing
    [[ $MISSING != *compiler* ]] || echo "(Without the compiler, no library could be looked for.)"
    if [[ -n $MANAGER ]]; then
        printf 'To install them, run this as root:\n    %s\n' "$(install_command "$MANAGER")"
        [[ $MANAGER != dnf ]] || echo "On RHEL, Rocky and Alma, stb-devel and cjson-devel are in EPEL, and the other" \
            "-devel packages may need --enablerepo=crb (powertools in version 8)."
    fi
    [[ $ACTION == setup ]] || echo "Or run \`make setup\`, which needs no root: it unpacks them into .deps/."
    echo "For libraries elsewhere, such as a cluster's modules, set CPPFLAGS and LDFLAGS: see docs/install.md."
    echo "The compiler's messages are in $SCRATCH.log."
    [[ $WANTED != formats ]] || { echo "trainer builds without these, and then cannot read those formats." && exit 0; }
    exit 1
} >&2

# shellcheck disable=SC2046 # Package names are single words.
set_up() {
    local need
    say_missing
    if [[ $EUID == 0 && -n $MANAGER && -z ${UNPACK_ONLY:-} ]]; then
        DEBIAN_FRONTEND=noninteractive bash -xc "$(install_command "$MANAGER")" </dev/null
        nothing_is_missing && return
    fi
    # A system's compiler works only where it was meant to be installed. Libraries are looked for once there is one.
    if [[ $MISSING == *compiler* ]]; then
        unpack_conda compiler $(packages conda compiler)
        nothing_is_missing && return
        [[ $MISSING != *compiler* ]] || return
    fi
    case $MANAGER in
    apt-get) unpack_apt $(packages apt-get "$MISSING") ;;
    dnf) unpack_dnf $(packages dnf "${MISSING/python/}") ;;
    esac
    nothing_is_missing && return
    [[ $MISSING != *python* ]] || unpack_conda python python
    unpack_conda libraries $(packages conda "${MISSING/python/}")
    nothing_is_missing && return
    for need in stb cjson; do
        [[ $MISSING != *$need* ]] || unpack_source "$need" "${COMPILER[@]}"
    done
    nothing_is_missing
}

ACTION=${1:?usage: packages.sh check|setup build|formats|test...}
WANTED=${*:2}
MANAGER=$(system_manager)
nothing_is_missing || { [[ $ACTION == setup ]] && set_up; } || give_up

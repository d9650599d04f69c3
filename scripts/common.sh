# shellcheck shell=bash
# What the scripts share. Sourcing it sets $top, the top of the source tree.

set -euo pipefail
top=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)

# curl is for the examples in the manual, and for their test.
build_packages=(build-essential autoconf automake pkg-config ca-certificates check curl
    libcurl4-openssl-dev libinih-dev libjansson-dev libmicrohttpd-dev libopenblas-dev libpcre2-dev
    libssl-dev libsystemd-dev libutf8proc-dev libuv1-dev)

# install_packages NAME...: installs the Debian packages that are missing.
install_packages() {
    local name missing=() as_root=()
    for name; do
        [[ $(dpkg-query -Wf '${db:Status-Status}' "$name" 2>/dev/null) == installed* ]] ||
            missing+=("$name")
    done
    ((${#missing[@]})) || return 0

    ((EUID == 0)) || as_root=(sudo)
    echo "Installing ${missing[*]}" >&2
    "${as_root[@]}" apt-get -qq update >&2
    "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive \
        apt-get -qq install --no-install-recommends "${missing[@]}" >/dev/null
}

# install_python FILE...: puts .venv first in PATH, with the requirements in each FILE installed.
install_python() {
    install_packages python3-venv
    [[ -x $top/.venv/bin/pip ]] || /usr/bin/python3 -m venv "$top/.venv"
    PATH=$top/.venv/bin:$PATH
    pip install --quiet "${@/#/--requirement=$top/}"
}

# configure FOLDER [OPTION]...: configures a build folder, unless it is and no option is given.
configure() {
    local folder=$top/$1
    shift
    install_packages "${build_packages[@]}"
    [[ -x $top/configure ]] || autoreconf --install "$top" >&2
    if [[ ! -f $folder/Makefile ]] || (($#)); then
        mkdir -p "$folder"
        (cd "$folder" && ../configure --quiet "$@")
    fi
}

# build FOLDER [ARGUMENT]...: runs make there, on every core.
build() {
    make --no-print-directory --jobs="$(nproc)" --directory="$top/$1" "${@:2}"
}

# build_vector_kernels FOLDER: builds these without instruments, under which the real model would
# take hours. The plain kernels, which are the same source, get them.
build_vector_kernels() {
    case $(uname -m) in
    x86_64) build "$1" --silent SANITIZE= libavx2.a libavx512.a ;;
    aarch64) build "$1" --silent SANITIZE= libneon.a ;;
    esac
}

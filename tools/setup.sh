# shellcheck shell=bash
# The set-up that tools/run, tools/test and .ci/run share. They source it.

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
build_dir=$(realpath -m "${RWFLOW_BUILD_DIR:-$root/build}")

# Prints the packages that the given lists name and that are not installed.
missing_packages() {
    local installed
    installed=$(dpkg-query --show --showformat='${db:Status-Status} ${Package} ${Provides}\n' |
        sed -n 's/^installed //p' | tr ', ' '\n')
    sed 's/#.*//' "$@" | xargs -n 1 | grep -vxFf <(echo "$installed") || true
}

# Installs what is missing from the given lists.
install_packages() {
    if ! command -v apt-get >/dev/null; then
        echo "This system has no apt-get. If the build fails, install the equivalents of $*." >&2
        return 0
    fi
    local missing as_root=()
    mapfile -t missing < <(missing_packages "$@")
    if ((${#missing[@]} == 0)); then
        return 0
    fi
    if ((EUID != 0)); then
        if ! command -v sudo >/dev/null; then
            echo "cannot install packages: you are not root, and there is no sudo." >&2
            echo "  As root, run: apt-get install ${missing[*]}" >&2
            return 1
        fi
        as_root=(sudo)
    fi
    echo "Installing ${missing[*]}" >&2
    local apt=("${as_root[@]}" env DEBIAN_FRONTEND=noninteractive apt-get -q -o DPkg::Lock::Timeout=120)
    # One broken source of packages fails the update, though the others may have all that we need.
    "${apt[@]}" update </dev/null || true
    "${apt[@]}" install -y --no-install-recommends "${missing[@]}" </dev/null
}

# configure FOLDER [MESON_OPTION...]: does nothing if the folder is configured already.
configure() {
    [[ -f $1/build.ninja ]] || meson setup "$1" "$root" "${@:2}"
}

# build FOLDER [TARGET...]: one job per CPU, which is fewer than Ninja's default and needs less memory.
build() {
    ninja -C "$1" -j "$(cpu_count)" "${@:2}"
}

# nproc would obey OMP_NUM_THREADS.
cpu_count() {
    env -u OMP_NUM_THREADS -u OMP_THREAD_LIMIT nproc
}

set_up() {
    install_packages "$root/tools/packages.txt" && configure "$build_dir"
}

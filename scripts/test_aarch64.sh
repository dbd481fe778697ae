#!/bin/sh
# Run the compiler's tests as aarch64 code on another Debian machine, under qemu-user.
#
#     scripts/test_aarch64.sh                   the compiler's tests, at neon-dot and portable
#     scripts/test_aarch64.sh ARGUMENT...       an arm64 Python with these arguments
#
# It needs qemu-user-static and uv. Debian's arm64 Python and PyPI's aarch64 wheels are unpacked in $ARM_ROOT.
# QEMU_CPU picks the core: neoverse-n1 has the dot product instructions, and cortex-a72 lacks them.
set -eu
cd "$(dirname "$0")/.."
root=$(realpath -m "${ARM_ROOT:-build/aarch64}")

arm_apt() {
    apt-get -qq -o APT::Architecture=arm64 -o APT::Architectures::=arm64 -o Dir::State="$root/apt" \
        -o Dir::State::status="$root/apt/status" -o Dir::Cache="$root/apt" "$@"
}

arm_python() {
    qemu-aarch64-static -L "$root/system" -E PYTHONPATH="$PWD:$root/wheels" "$root/system/usr/bin/python3" "$@"
}

export QEMU_CPU="${QEMU_CPU:-neoverse-n1}"
if [ ! -e "$root/ready" ]; then
    mkdir -p "$root/apt/lists/partial" "$root/apt/archives/partial"
    touch "$root/apt/status"
    arm_apt update
    arm_apt install --download-only --no-install-recommends python3 libstdc++6
    for package in "$root"/apt/archives/*.deb; do
        dpkg-deb --extract "$package" "$root/system"
    done
    version=$(arm_python -c 'import platform; print(platform.python_version())')
    uv pip install --quiet --target "$root/wheels" --python-platform aarch64-manylinux_2_34 --python-version "$version" \
        --only-binary :all: --constraint requirements/test.txt \
        ai-edge-litert flatbuffers hypothesis llvmlite ml-dtypes numpy pytest scipy
    touch "$root/ready"
fi

[ $# -gt 0 ] || set -- -m pytest -q -m "not slow" tests/runtime/compiler
arm_python "$@"

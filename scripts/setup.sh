# Shared by the scripts here: installs what is missing, and configures build/. Talks on standard error.

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)

# Debian package | why it is needed | a command that succeeds if it is already there
shared_needs=(
  "g++|a C++20 compiler|command -v ${CXX:-c++}"
  "cmake|configures the build|command -v cmake"
  "ninja-build|runs the build|command -v ninja"
  "libfmt-dev|formats messages|has_header fmt/format.h"
  "libcli11-dev|reads command lines|has_header CLI/CLI.hpp"
  "nlohmann-json3-dev|writes JSON|has_header nlohmann/json.hpp"
  "zlib1g-dev|reads gzipped files|has_header zlib.h"
  "libdw-dev|names functions and lines|has_header elfutils/libdwfl.h"
)
build_needs=(
  "${shared_needs[@]}"
  "libeigen3-dev|SIMD for the CPU kernels|has_header eigen3/Eigen/Core"
  "libutf8proc-dev|splits text into words|has_header utf8proc.h"
  "libuchardet-dev|names the encoding of a text|has_header uchardet/uchardet.h"
)
test_needs=("catch2|the test framework|has_header catch2" "patch|solves the lab's exercises|command -v patch")

has_header() {
  local prefix prefixes
  IFS=: read -ra prefixes <<<"${CMAKE_PREFIX_PATH:-}:${CONDA_PREFIX:-}:/usr:/usr/local"
  for prefix in "${prefixes[@]}"; do
    if [[ -n $prefix && -e $prefix/include/$1 ]]; then return 0; fi
  done
  return 1
}

install_missing() {
  local need package reason probe missing=() as_root=()
  for need in "$@"; do
    IFS='|' read -r package reason probe <<<"$need"
    if $probe >/dev/null 2>&1; then continue; fi
    if ((${#missing[@]} == 0)); then echo "tallygrad needs these packages:" >&2; fi
    printf '  %-20s %s\n' "$package" "$reason" >&2
    missing+=("$package")
  done
  if ((${#missing[@]} == 0)); then return; fi

  if ((EUID != 0)); then as_root=(sudo); fi
  if ! command -v apt-get >/dev/null || ! command -v "${as_root[0]:-env}" >/dev/null; then
    echo "Install them (those are Debian's names), then run this again." >&2
    exit 2
  fi
  echo "Installing them with ${as_root[*]:+sudo }apt-get." >&2
  "${as_root[@]}" apt-get update -qq >&2
  "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive apt-get install -qq -y --no-install-recommends "${missing[@]}" >&2
}

# Configures build/ with the given options, unless it already has them.
configure() {
  local option stale=
  [[ -f $root/build/build.ninja ]] || stale=1
  for option in "$@"; do
    grep -qsE "^${option%%=*}:[A-Z]+=${option#*=}$" "$root/build/CMakeCache.txt" || stale=1
  done
  if [[ -n $stale ]]; then (cd "$root" && cmake --preset release --log-level=WARNING "${@/#/-D}" >&2); fi
}

build() { cmake --build "$root/build" --parallel "$(nproc)" "$@" >&2; }

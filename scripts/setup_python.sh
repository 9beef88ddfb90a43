# Builds the Python package into build/python/, for scripts/watch and scripts/test. Source setup.sh first.

stop() {
  echo "tallygrad: $*" >&2
  exit 2
}

# Prints a version such as 3.12, and fails if $1 is no Python that runs.
python_version() { "$1" -c 'import sys; print("%d.%d" % sys.version_info[:2])' 2>/dev/null; }

# The folder in which the Python $1 gets what it needs for the purpose $2. Pythons with the same ABI share it.
python_folder() {
  echo "$root/build/python/$2-$("$1" -c 'import sys; print(sys.implementation.cache_tag + sys.abiflags)')"
}

# The functions below work for the interpreter $python, in $folder.

has_python_headers() { [[ -e $("$python" -c 'import sysconfig; print(sysconfig.get_path("include"))')/Python.h ]]; }
has_venv() { "$python" -c 'import ensurepip, venv'; }

require_python() {
  python_version "$python" >/dev/null || stop "expected a Python, got $python. Set PYTHON to one."
  "$python" -c 'import sys; sys.exit(sys.version_info < (3, 10))' ||
    stop "expected Python 3.10 or later, got $(python_version "$python") ($python). Set PYTHON to another."
}

# Makes $folder/env, with pip and the tools that build the package.
make_environment() {
  local version
  version=$(python_version "$python")
  install_missing "${shared_needs[@]}" \
    "python$version-dev|Python's headers|has_python_headers" \
    "python$version-venv|an environment to build in|has_venv"
  if ! "$folder/env/bin/python" -c 'import nanobind, scikit_build_core' 2>/dev/null; then
    "$python" -m venv --clear "$folder/env"
    environment_pip install 'scikit-build-core>=0.10' 'nanobind>=3.1'
  fi
}

environment_pip() { "$folder/env/bin/python" -m pip --quiet --disable-pip-version-check "$@" >&2; }

is_built() {
  [[ -e $folder/built && -z $(cd "$root" && find CMakeLists.txt pyproject.toml cmake analysis engine cli docs/lessons.md \
    python/CMakeLists.txt python/native python/tallygrad -name __pycache__ -prune -o -newer "$folder/built" -print -quit) ]]
}

# Compiles what has changed, and installs the package. The arguments go to pip.
install_package() {
  rm -f "$folder/built"
  touch "$folder/building" # its time marks as stale a source that changes during the build
  echo "tallygrad: building for Python $(python_version "$python"). The first time takes a few minutes." >&2
  SKBUILD_BUILD_DIR=$folder/build CMAKE_BUILD_PARALLEL_LEVEL=${CMAKE_BUILD_PARALLEL_LEVEL:-$(nproc)} \
    CMAKE_PREFIX_PATH=${CMAKE_PREFIX_PATH:-}${CONDA_PREFIX:+:$CONDA_PREFIX} \
    environment_pip install --no-build-isolation --no-deps --upgrade "$@" "$root"
  mv "$folder/building" "$folder/built"
}

# Ends the script with pytest, which gets the arguments.
test_python() {
  local packages
  # The tests use the installed package, and import PyTorch many times, which is slow without its bytecode.
  unset PYTHONPATH PYTHONDONTWRITEBYTECODE
  python=${PYTHON:-python3}
  read -ra packages <<<"${TALLY_TEST_PACKAGES:-torch numpy pandas pillow transformers accelerate lightning torchmetrics}"
  if [[ -z ${PYTHON:-} ]]; then install_missing "python3|runs the package|command -v python3"; fi
  require_python
  folder=$(python_folder "$python" "test${TALLY_TEST_PACKAGES:+-$(cksum <<<"${packages[*]}" | cut -d' ' -f1)}")
  make_environment
  # uv unpacks PyTorch's gigabytes once for all environments.
  [[ -x $folder/env/bin/uv ]] || environment_pip install uv
  "$folder/env/bin/uv" pip install --quiet --python "$folder/env/bin/python" pytest nbclient ipykernel "${packages[@]}"
  install_package
  cd "$root"
  PATH=$folder/env/bin:$PATH exec "$folder/env/bin/python" -m pytest "$@"
}

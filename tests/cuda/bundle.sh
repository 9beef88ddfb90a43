#!/usr/bin/env bash
# Bundles the built programs as the target gpu-check does, and tries the result.
# The arguments are the command that runs cmake/Bundle.cmake, less its FOLDER.
folder=$(mktemp -d)
trap 'rm -rf "$folder"' EXIT
source "$(dirname "${BASH_SOURCE[0]}")/../support/expect.sh" "$folder/bundle/bin"

expect 0 '' "$1" "-DFOLDER=$folder/bundle" "${@:2}"
search_paths=$(readelf -d "$folder"/bundle/{bin,lib}/* | grep -oP 'Library r(un)?path: \K.*')
expect 0 '\$ORIGIN' echo "$search_paths"
expect 1 '^$' grep -E '\[[]:]|::|:\]' <<<"$search_paths"

# An empty entry would have the loader take this for the C++ library.
cd "$folder" && echo 'no library' >libstdc++.so.6
expect 0 'hidden-state' env -u LD_LIBRARY_PATH tally list
expect 0 'All tests passed' env -u LD_LIBRARY_PATH test-cuda '[loader]'
exit $((failures > 0))

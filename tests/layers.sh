#!/usr/bin/env bash
# The tree keeps to its layers, and scripts/check_layers fails on one that does not.
set -euo pipefail
check=$(dirname "${BASH_SOURCE[0]}")/../scripts/check_layers
"$check"

tree=$(mktemp -d)
trap 'rm -rf "$tree"' EXIT
while read -r folder header; do
  mkdir -p "$tree/$folder"
  echo "#include \"$header\"" >"$tree/$folder/file.cpp"
  if "$check" "$tree" >/dev/null 2>&1; then echo "FAILED: $folder may include $header" && exit 1; fi
  rm "$tree/$folder/file.cpp"
done <<'END'
kernels tally/engine/core/error.h
engine/ops tally/analysis/holder/finding.h
engine/memory ../../engine/tensor/impl.h
nn tally/analysis/collect/check.h
analysis/collect tally/nn/module.h
analysis/holder tally/engine/autograd/node.h
analysis/report tally/analysis/collect/stacks.h
scenarios tally/engine/core/file.h
analysis/report python/native/snapshot.h
analysis/holder nanobind/nanobind.h
cli python/native/snapshot.h
python/native tally/analysis/collect/check.h
python/native tally/engine/tensor/tensor.h
python/native cli/command.h
python/native torch/extension.h
END

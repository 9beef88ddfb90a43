#!/usr/bin/env bash
# usage: limits.sh FOLDER-OF-TALLY-BENCH. Checks what does not depend on the clock: peak memory, and the command line.
set -euo pipefail
bench=$1/tally-bench

fail() { echo "$1" >&2; exit 1; }
peak() { "$bench" --json --steps 1 "$@" | sed -E 's/.*"peak_bytes": ([0-9]+).*/\1/'; }

# PyTorch's peak on the first two, and 0.8, 0.6 and 0.6 of it on the others.
for limit in conv-backward:14800000 mnist:36100000 hidden-state:44700000 transposed-conv:63600000 \
  batchnorm-double-backward:210000000; do
  name=${limit%:*} most=${limit#*:}
  bytes=$(peak "$name")
  ((bytes > 0 && bytes <= most)) || fail "$name took $bytes bytes, and may take $most"
  # meta takes no memory and no time, and has the same tensors.
  one=$(peak "$name" --device meta) ten=$(peak "$name" --device meta --batch-scale 10)
  ((one > 0 && ten <= 11 * one)) || fail "$name took $one bytes, and $ten at ten times the batch"
done
# PyTorch's peaks, less the workspace that meta leaves out. These are too slow to run on the CPU here.
for limit in resnet18:305900000 distilgpt2-training:1616000000 distilgpt2-token:332612940; do
  bytes=$(peak "${limit%:*}" --device meta)
  ((bytes > 0 && bytes <= ${limit#*:})) || fail "${limit%:*} took $bytes bytes, and may take ${limit#*:}"
done
(($(peak op-overhead) > 0)) || fail "op-overhead gave no peak"

for bad in no-such-workload "--steps 0" "--device abacus" "--device meta"; do
  status=0
  # shellcheck disable=SC2086
  "$bench" $bad >/dev/null 2>&1 || status=$?
  ((status == 2)) || fail "tally-bench $bad should exit 2, and gave $status"
done

#!/usr/bin/env bash
# Checks the CUDA back end on a real GPU, in under 8 minutes and going on past failures. It runs from the folder that
# the build target gpu-check makes. Exit 0: something passed and nothing failed. 1: a failure. 77: all was skipped.
set -uo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")" || exit 1
deadline=460
passed=0 failed=0 skipped=0

# cuBLAS and cuDNN are the system's or, where it has none, those in PyTorch's wheels.
libraries=$PWD/lib${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}
missing() { LD_LIBRARY_PATH=$libraries ldd lib/libtallygrad-cuda-*.so bin/* 2>&1 | grep 'not found' | sort -u; }
if [[ -n $(missing) ]]; then
  libraries+=$(python3 -c 'import glob, nvidia
print("".join(":" + lib for root in nvidia.__path__ for lib in glob.glob(root + "/*/lib")))' 2>/dev/null)
  libraries+=:/usr/local/cuda/lib64
fi

skip() {
  echo "SKIPPED $1: $2"
  skipped=$((skipped + 1))
}

# check NAME SECONDS COMMAND...
check() {
  local name=$1 limit=$(($2 < deadline - SECONDS ? $2 : deadline - SECONDS)) began=$SECONDS status
  shift 2
  if [[ -n $no_gpu ]]; then skip "$name" "$no_gpu"; return; fi
  if ! command -v "$1" >/dev/null; then skip "$name" "there is no $1"; return; fi
  if ((limit < 1)); then skip "$name" "out of time"; return; fi
  printf '\n== %s\n' "$name"
  LD_LIBRARY_PATH=$libraries timeout --kill-after=5 "$limit" "$@" 2>&1
  status=$?
  if ((status == 0)); then
    echo "PASSED $name in $((SECONDS - began)) s"
    passed=$((passed + 1))
  else
    echo "FAILED $name: $( ((status == 124)) && echo "not done in $limit s" || echo "exit $status")"
    failed=$((failed + 1))
  fi
}

echo "commit $(cat commit)"
ask_driver() { timeout 20 nvidia-smi --query-gpu="$1" --format=csv,noheader 2>/dev/null; }
card=$(ask_driver name,driver_version,memory.total) || card=
read -r free_mebibytes _ < <(ask_driver memory.free)
echo "card ${card:-none}"
missing
# Where nvidia-smi sees a card, a back end that does not load is a failure, not a reason to skip.
export TALLY_TEST_GPU=1
no_gpu=
reason=$(LD_LIBRARY_PATH=$libraries timeout 60 bin/test-cuda '[start]' 2>&1)
if (($? == 77)) && [[ -z $card ]]; then
  echo "$reason"
  no_gpu="no GPU"
fi

check "the table of cases" 90 bin/test-cuda '[table]'
check "large shapes, copies, threads and errors" 60 bin/test-cuda '[device]~[table]'
if [[ -n $no_gpu || ($free_mebibytes =~ ^[0-9]+$ && $free_mebibytes -ge 20480) ]]; then
  check "past 2^31 elements" 30 bin/test-cuda '[huge]'
else
  skip "past 2^31 elements" "it needs 20 GiB free"
fi
names=$(LD_LIBRARY_PATH=$libraries bin/tally list | cut -d' ' -f1) || check "listing the scenarios" 10 bin/tally list
for name in $names; do
  check "$name" 60 bin/tally run "$name" --device cuda --size full --steps 14
done
# Without the cache each tensor is an allocation of its own, whose ends the sanitizer can see. API errors are left to
# the back end, which provokes some on purpose.
PATH=$PATH:/usr/local/cuda/bin TALLY_NO_CACHING=1 check "compute-sanitizer" 60 \
  compute-sanitizer --error-exitcode 1 --report-api-errors no bin/test-cuda '[large]'
check "the benchmark" 90 bin/tally-bench --device cuda --steps 10
if python3 -c 'import tallygrad._native, torch; assert torch.cuda.is_available()' 2>/dev/null; then
  check "tallygrad watch on CUDA" 90 python3 python/tests/test_cuda.py
else
  skip "tallygrad watch on CUDA" "python3 lacks tallygrad or a PyTorch that sees a GPU"
fi
if python3 -c 'import torch' 2>/dev/null; then
  check "the benchmark beside PyTorch" 150 python3 bench/compare.py --bin bin --device cuda --steps 10 --rounds 1
else
  skip "the benchmark beside PyTorch" "python3 has no torch"
fi

printf '\n%d passed, %d failed, %d skipped\n' "$passed" "$failed" "$skipped"
exit $((failed > 0 ? 1 : passed > 0 ? 0 : 77))

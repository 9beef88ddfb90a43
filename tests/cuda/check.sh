#!/usr/bin/env bash
# Checks the CUDA back end and the watcher on a real GPU, going on past failures. It runs from the folder that
# scripts/gpu_bundle makes. Exit 0: something passed and nothing failed. 1: a failure. 77: all was skipped.
#
#   check.sh [SECONDS]    the time for all of it, 540 by default. What does not finish in that time has failed.
#   $PYTHON               the Python that has PyTorch, python3 by default
set -uo pipefail
usual_deadline=540
deadline=${1:-$usual_deadline}
if (($# > 1)) || [[ ! $deadline =~ ^[1-9][0-9]{0,5}$ ]]; then
  echo "check.sh: expected at most one argument, a number of seconds, got: $*" >&2
  exit 2
fi
cd "$(dirname "${BASH_SOURCE[0]}")" || exit 1
python=${PYTHON:-python3}
passed=0 failures=() skipped=0 promised=0

# cuBLAS and cuDNN are the system's or, where it has none, those in PyTorch's wheels.
libraries=$PWD/lib${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}
missing() { LD_LIBRARY_PATH=$libraries ldd lib/libtallygrad-cuda-*.so bin/* 2>&1 | grep 'not found' | sort -u; }
if [[ -n $(missing) ]]; then
  libraries+=$("$python" -c 'import glob, nvidia
print("".join(":" + lib for root in nvidia.__path__ for lib in glob.glob(root + "/*/lib")))' 2>/dev/null)
  libraries+=:/usr/local/cuda/lib64
fi
export PYTHONPATH=$PWD/python/site${PYTHONPATH:+:$PYTHONPATH}
PATH=$PATH:/usr/local/cuda/bin

skip() {
  echo "SKIPPED $1: $2"
  skipped=$((skipped + 1))
}

fail() {
  echo "FAILED $1: $2"
  failures+=("$1")
}

# attempt SHARE COMMAND... runs it, and says in $trouble what went wrong. The shares add up to the usual deadline. A command
# also gets what earlier ones have left of theirs, so one that hangs takes none of the later ones' time.
attempt() {
  promised=$((promised + $1))
  local limit=$(((deadline * promised + usual_deadline - 1) / usual_deadline - SECONDS)) began=$SECONDS status
  trouble="no time was left for it"
  ((limit > 0)) || return 124
  LD_LIBRARY_PATH=$libraries timeout --kill-after=5 "$limit" "${@:2}" 2>&1
  status=$?
  trouble="exit $status"
  ((status > 128)) && trouble="ended by signal $((status - 128))"
  ((status == 124 || (status == 137 && SECONDS - began >= limit))) && trouble="not done in $limit s"
  return $status
}

# check NAME SHARE COMMAND...
check() {
  local began=$SECONDS
  if [[ -n $no_gpu ]]; then skip "$1" "$no_gpu"; return; fi
  printf '\n== %s\n' "$1"
  if attempt "${@:2}"; then
    echo "PASSED $1 in $((SECONDS - began)) s"
    passed=$((passed + 1))
  else
    fail "$1" "$trouble"
  fi
}

# check_if WHAT_IS_LACKING NAME SHARE COMMAND...
check_if() {
  if [[ -z $no_gpu && -n $1 ]]; then
    promised=$((promised + $3))
    skip "$2" "it needs $1"
  else
    check "${@:2}"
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
attempt 10 bin/test-cuda '[start]'
(($? == 77)) && [[ -z $card ]] && no_gpu="no GPU"

ask() { LD_LIBRARY_PATH=$libraries timeout 20 "$@" 2>&1; }
# After a fault, a GPU fails every call of its process, so the tests that may cause one have processes of their own.
mapfile -t processes < <(ask bin/test-cuda --list-tags | grep -o '\[process-[a-z0-9-]*\]')
mapfile -t scenarios < <(ask bin/tally list | grep -o '^[a-z][a-z0-9-]* ' | tr -d ' ')
((${#processes[@]} > 0)) || fail "listing the tests" "bin/test-cuda named none"
((${#scenarios[@]} > 0)) || fail "listing the scenarios" "bin/tally named none"

# scenarios SHARE NAME...
scenarios() {
  local name
  for name in "${@:2}"; do
    check "$name" $(($1 / ($# - 1))) bin/tally run "$name" --device cuda --size full --steps 14
  done
}

# What users need most comes first: the five scenarios from PyTorch's reports, and the watcher.
scenarios 90 "${scenarios[@]:0:5}"

# A part that is there must load, with or without a GPU.
lacks_watcher= lacks_pytorch=
if [[ ! -d python/site/tallygrad ]]; then
  lacks_watcher="a bundle with the watcher"
elif ! ask "$python" -c 'import tallygrad._native'; then
  fail "loading the watcher" "the bundle has $(ls python/site/tallygrad | grep '^_native.*so'); set PYTHON to that version"
  lacks_watcher="a watcher that loads"
fi
if [[ -z $no_gpu ]]; then
  attempt 20 "$python" -c 'import importlib.util, sys
if not importlib.util.find_spec("torch"): sys.exit(77)
import torch
sys.exit(0 if torch.cuda.is_available() else "PyTorch sees no GPU" if torch.version.cuda else 77)'
  case $? in
    0) ;;
    77 | 127) lacks_pytorch="a PyTorch with CUDA" ;;
    *) lacks_pytorch="a PyTorch that loads" && fail "loading PyTorch" "$trouble" ;;
  esac
fi
check_if "${lacks_watcher:-$lacks_pytorch}" "tallygrad watch on CUDA" 100 "$python" python/tests/test_cuda.py

others='[device]'
for tag in "${processes[@]}"; do
  check "tests $tag" $((90 / ${#processes[@]})) bin/test-cuda "$tag"
  others+="~$tag"
done
check "the other tests" 20 bin/test-cuda "$others"
check "the benchmark" 30 bin/tally-bench --device cuda --steps 10
check "the benchmark with set_benchmark(true)" 30 bin/tally-bench --device cuda --steps 10 --cudnn-benchmark
scenarios 56 "${scenarios[@]:5}"
check_if "$([[ $free_mebibytes =~ ^[0-9]+$ && $free_mebibytes -ge 20480 ]] || echo "20 GiB free")" \
  "past 2^31 elements" 14 bin/test-cuda '[huge]'
# Without the cache each tensor is an allocation of its own, whose ends the sanitizer can see. API errors are left to
# the back end, which provokes some on purpose.
TALLY_NO_CACHING=1 check_if "$(command -v compute-sanitizer >/dev/null || echo "that program")" "compute-sanitizer" 30 \
  compute-sanitizer --error-exitcode 1 --report-api-errors no bin/test-cuda '[process-large]'
check_if "$lacks_pytorch" "the benchmark beside PyTorch" 50 \
  "$python" bench/compare.py --bin bin --device cuda --steps 10 --rounds 1

echo
for name in "${failures[@]}"; do echo "failed: $name"; done
echo "$passed passed, ${#failures[@]} failed, $skipped skipped"
exit $((${#failures[@]} > 0 ? 1 : passed > 0 ? 0 : 77))

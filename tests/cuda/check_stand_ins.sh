#!/usr/bin/env bash
# Runs check.sh on stand-ins for its programs, which fail on demand.
here=$(dirname "${BASH_SOURCE[0]}")
folder=$(mktemp -d)
trap 'rm -rf "$folder"' EXIT
mkdir -p "$folder/bin" "$folder/python/site/tallygrad"
source "$here/../support/expect.sh" "$folder/bin"
cp "$here/check.sh" "$folder"
echo none >"$folder/commit"

# A stand-in whose command line matches the pattern $WHEN runs $THEN.
cat >"$folder/bin/tally" <<'END'
#!/usr/bin/env bash
line="${0##*/} $*"
[[ $line =~ ${WHEN:-^$} ]] && eval "$THEN"
case $line in
  "test-cuda --list-tags") printf '   1  [device]\n   1  [process-one]\n   1  [process-two]\n' ;;
  "tally list") printf '%s  a lesson\n' first second third fourth fifth sixth ;;
  nvidia-smi*memory.free*) echo "80000 MiB" ;;
  *) echo "ran $line" ;;
esac
END
chmod +x "$folder/bin/tally"
for name in test-cuda tally-bench nvidia-smi python3 compute-sanitizer; do ln -s tally "$folder/bin/$name"; done
check=$folder/check.sh

expect 0 'run fifth.*test_cuda.py.*\[process-one\].*\[device\]~\[process-one\]~\[process-two\].*--cudnn-benchmark.*run sixth.*15 passed, 0 failed, 0 skipped$' "$check"
WHEN='cuda \[process-one' THEN='ulimit -c 0; kill -SEGV $$' \
  expect 1 'FAILED tests \[process-one\]: ended by signal 11.*PASSED tests \[process-two\].*14 passed, 1 failed, 0 skipped$' "$check"
WHEN='run first' THEN='exec sleep 60' \
  expect 1 'FAILED first: not done in [2-4] s.*PASSED second.*14 passed, 1 failed, 0 skipped$' "$check" 60
# The shares add up to the deadline, so the last step has its turn though all others hang.
WHEN='^tally |^tally-bench|^test-cuda \[|test_cuda|^compute' THEN='[[ $1 == list ]] || exec sleep 60' \
  expect 1 'PASSED the benchmark beside PyTorch.*1 passed, 1[45] failed' "$check" 20
WHEN='^tally list' THEN='exit 127' expect 1 'FAILED listing the scenarios' "$check"
WHEN='find_spec' THEN='exit 77' expect 0 'SKIPPED tallygrad watch on CUDA.*13 passed, 0 failed, 2 skipped$' "$check"
WHEN='find_spec' THEN='exit 1' expect 1 'FAILED loading PyTorch' "$check"
WHEN='import tallygrad|^nvidia-smi|^test-cuda \[' THEN='exit 77' expect 1 'FAILED loading the watcher' "$check"
# A back end that does not start is a reason to skip only where there is no card.
WHEN='^nvidia-smi|^test-cuda \[' THEN='exit 77' expect 77 '0 passed, 0 failed, 15 skipped$' "$check"
WHEN='^test-cuda \[' THEN='exit 77' expect 1 'FAILED the other tests: exit 77' "$check"
expect 2 'expected at most one argument, a number of seconds, got: soon' "$check" soon
exit $((failures > 0))

#!/usr/bin/env bash
# `tally snapshot` and --snapshot, as a user runs them. The arguments are the folder of the binaries, and
# the sanitizers that they were built with, if any.
source "$(dirname "$0")/../support/expect.sh"
unset TALLY_NO_CACHING
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch" || exit

expect 0 'snapshot: a.pickle.*snapshot: a-batchnorm-double-backward-fixed.pickle' \
  tally run batchnorm-double-backward --device meta --snapshot a.pickle
expect 0 'GROWS by 1.53 MiB a step.*batchnorm_double_backward.cpp:.*not who holds it.*lessons.md#' tally snapshot a.pickle
expect 0 'meta: flat.*over 30 steps.*counted at .*\.cpp:' tally snapshot a-batchnorm-double-backward-fixed.pickle
expect 0 '^\{"events":[1-9].*"grows":true,"replay":\{"allocations":[1-9].*\}$' tally snapshot a.pickle --replay --json
expect 0 'The report is in /.*a.html' tally snapshot a.pickle --report a.html
expect 0 '"kinds":\["batchnorm_double_backward.cpp:.*"notes":\["trace: .*"verdict":"GROWS' cat a.html
expect 2 'other than the snapshot' tally snapshot a.pickle --report ./a.pickle
expect 0 'fits in 1,024 MiB' tally snapshot a.pickle --memory-limit 1GiB
expect 0 'does not fit in 30 MiB: it fails at allocation [0-9]+, .*\.cpp:' tally snapshot a.pickle --memory-limit 30MiB
expect 0 '"fits":false,"failure":\{"file":"[^"]*\.cpp"' tally snapshot a.pickle --memory-limit 30MiB --json

expect 0 'out of memory at step 1' tally run fragmentation --variant leaky --steps 12 --snapshot f.pickle
expect 0 'does not fit.*remedy +it would fit with [A-Z_]*=expandable_segments:True.*would fit with .*max_split_size_mb' \
  tally snapshot f.pickle --memory-limit 12GiB
expect 0 'fits in 12 GiB with max_split' tally snapshot f.pickle --alloc-conf max_split_size_mb:64 --memory-limit 12GiB
expect 0 '"out_of_memory_step":null' \
  tally run fragmentation --variant leaky --alloc-conf expandable_segments:True --snapshot f.pickle --json
expect 0 '90 of 90 addresses.*The run used expandable_segments:True.*settings +with the default' \
  tally snapshot f.pickle --alloc-conf ' '
expect 0 'with max_split_size_mb:64' tally snapshot f.pickle --alloc-conf PYTORCH_CUDA_ALLOC_CONF=max_split_size_mb:64
expect 2 '\[--alloc-conf\] expected NAME:VALUE' tally snapshot f.pickle --alloc-conf max_split_size_mb=64
expect 2 'expected a meta device for expandable_segments' tally run warm-up --alloc-conf expandable_segments:True

expect 0 'out of memory at step' \
  tally run batchnorm-double-backward --variant leaky --device meta --memory-limit 60MiB --steps 99 --snapshot b.json
gzip b.json
expect 0 'out of memory on meta in step [0-9]+, asking for .*A leak is to blame: it GROWS.*asked at .*\.cpp:.*alive' tally snapshot b.json.gz

echo '{"segments": [{"address": 4096, "total_size": 512, "is_expandable": true}]}' >c.json
expect 0 'trace +none.*cannot tell.*_record_memory_history.*declined: .*no trace' tally snapshot c.json --replay
echo '[{"address": 4096, "total_size": 512}]' >c.json
expect 0 'no trace to judge.*declined: .*no trace.*limit +cannot tell' tally snapshot c.json --memory-limit 1GiB

alloc='{"action": "alloc", "addr": 4096, "size": 9}'
echo '{"device_traces": [['"$alloc"', {"action": "snapshot"}], []], "segments": [{"device": 1, "address": 4096, "total_size": 512}],
  "allocator_settings": {"PYTORCH_ALLOC_CONF": "backend:cudaMallocAsync"}}' >c.json
expect 0 '^[^[]*"fits":null[^[]*\[.*"unmodelled":"backend"' tally snapshot c.json --memory-limit 1GiB --json
expect 0 '^[^[]*"fits":false' tally snapshot c.json --memory-limit 1MiB --json
expect 0 'end +unknown: the file lists no segments' tally snapshot c.json
echo '{"device_traces": [[{"action": "oom", "size": 8000000000}, '"$alloc]]}" >c.json
expect 0 'out of memory.*but it went on.*limit +fits' tally snapshot c.json --memory-limit 1GiB
echo '{"device_traces": [['"$alloc,$alloc,$alloc,$alloc,$alloc,$alloc]]}" >c.json
expect 0 'trace is incomplete.*skip_actions.*limit +cannot tell' tally snapshot c.json --memory-limit 1GiB
expect 0 '"grows":null.*"complete":false' tally snapshot c.json --json

echo '{"device_traces": [[{"action": "Alloc"}]]}' >d.json
expect 0 '1 of other kinds passed over' tally snapshot d.json
dumped='[{"action": "snapshot"}]'
echo '{"segments": [{"device": 1, "address": 4096, "total_size": 512}], "device_traces": ['"$dumped,$dumped,$dumped]}" >d.json
expect 0 $'^cuda:1: an end state.*history.True. keeps only.*max_entries.*\n\ncuda:0, cuda:2: idle[^\n]*$' tally snapshot d.json
expect 0 'declined: .*only an end state.*limit +cannot tell' tally snapshot d.json --memory-limit 1GiB
expect 0 '"end_state":true,"idle":true.*"end_state":true,"idle":false' tally snapshot d.json --json

# block ADDRESS SIZE LINE: allocated on a line of a library, which a notebook calls
block() {
  echo '{"action": "alloc", "addr": '$1', "size": '$2', "frames": [
    {"filename": "/env/site-packages/torch/nn/functional.py", "name": "linear", "line": 1},
    {"filename": "/env/site-packages/lib/net.py", "name": "attend", "line": '$3'},
    {"filename": "/tmp/ipykernel_1/2.py", "name": "<module>", "line": 4}]}'
}
echo "{\"device_traces\": [[$(block 4096 1024 7), $(block 8192 2048 8), $(block 16384 2048 7)]]}" >d.json
expect 0 '5 KiB +2.py:4.*in 3 blocks.*of which +3 KiB +net.py:7 +attend +in 2 blocks.*2 KiB +net.py:8' \
  tally snapshot d.json --report d.html
expect 0 '"rows":.*2.py:4.*of which +3 KiB +net.py:7.*2 KiB +net.py:8' cat d.html
expect 0 '"parts":\[5120,0\]' cat d.html
expect 0 '"library_lines":\[\{"file":"/env/site-packages/lib/net.py","line":7,"name":"attend","bytes":3072' tally snapshot d.json --json

echo '{"segments": [], "device_traces": [[]]}' >d.json
expect 0 'snapshot is empty' tally snapshot d.json

expect 2 'FILE is required' tally snapshot
expect 2 'missing.pickle: .*No such file' tally snapshot missing.pickle
expect 2 '\[--memory-limit\] expected a size with a unit' tally snapshot a.pickle --memory-limit 16
expect 2 '\[--snapshot\] .*no/such/folder' tally run --snapshot no/such/folder/a.pickle

# Each of these would take gigabytes if it were believed. Sanitizers cannot start under a cap on addresses.
capped() { (ulimit -v 200000 && "$@"); }
if [[ -z ${2:-} ]]; then
  expect 0 '[0-9]' capped tally --version
  repeat() { yes "$1" | tr -d '\n' | head -c "$2"; }
  refused() { gzip -1 >bomb.gz && expect 2 "$1" capped tally snapshot bomb.gz; }
  refused 'truncated' < <(printf '\x80\x04\x8d\0\0\0\0\0\1\0\0abc')
  refused 'memo slot' < <(printf '\x80\x04]r\xff\xff\xff\x7f.')
  refused 'nesting' < <(printf '\x80\x04' && repeat ']' 9000000)
  refused 'nesting' < <(repeat '[' 9000000)
  refused 'no string or gap over 16 MiB' < <(printf '["' && repeat aaaaaaaa 20000000)
  refused "this machine's memory" < <(printf '\x80\x04]' && repeat '(]]]]]]]]e' 20000000)
  truncate -s 5G huge.json && printf '{%600s' '' 1<>huge.json
  expect 2 'at most 4,096 MiB' capped tally snapshot huge.json
fi

exit $((failures > 0))

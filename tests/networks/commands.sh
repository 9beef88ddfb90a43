#!/usr/bin/env bash
# The examples, run small: commands.sh FOLDER_OF_BINARIES
source "$(dirname "${BASH_SOURCE[0]}")/../support/expect.sh"

expect 0 'tokens:( [0-9]+){40}.*flat' example-gpt2 --small
expect 1 'GROWS.*history.*held at +gpt2.h:[0-9]+ +room.slice_scatter_' example-gpt2 --small --leak 1 2 3
expect 2 'usage' example-gpt2
expect 2 'usage' example-gpt2 --small 12x
expect 2 '5000' example-gpt2 --small 5000
expect 2 'absent.safetensors' example-gpt2 absent.safetensors

expect 0 'accuracy.*flat.*largest batch that fits.*checkpoints' example-resnet18 --small
expect 2 'usage' example-resnet18
expect 2 'absent.safetensors' example-resnet18 absent.safetensors
exit $((failures > 0))

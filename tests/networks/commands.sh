#!/usr/bin/env bash
# The examples, run small: commands.sh FOLDER_OF_BINARIES
source "$(dirname "${BASH_SOURCE[0]}")/../support/expect.sh"

expect 0 'tokens:( [0-9]+){40}.*flat' example-gpt2 --small
expect 1 'GROWS.*history.*held at +gpt2.h:[0-9]+ +room.slice_scatter_' example-gpt2 --leak --small 1 2 3
expect 0 '^usage' example-gpt2 --help
expect 2 'expected a file of weights.*usage' example-gpt2
expect 2 'unknown flag --leek.*usage' example-gpt2 --small --leek
for id in 12x 5000 -1 1.5 99999999999999999999; do
  expect 2 "^expected a token id from 0 to 4999, got $id.*usage" example-gpt2 --small "$id"
done
expect 0 'tokens:( [0-9]+){40}' example-gpt2 --small {1..89}
expect 2 '^expected a prompt of at most 89 tokens, got 90' example-gpt2 --small {1..90}
expect 2 'absent.safetensors' example-gpt2 absent.safetensors

expect 0 'accuracy.*flat.*largest batch that fits.*checkpoints' example-resnet18 --small
expect 2 'usage' example-resnet18
expect 2 'unknown flag --leak.*usage' example-resnet18 --small --leak
expect 2 'expected one folder, got b too' example-resnet18 --small a b
expect 2 'absent.safetensors' example-resnet18 absent.safetensors
exit $((failures > 0))

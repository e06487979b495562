#!/usr/bin/env bash
# Trains the tiny model in this folder for a step on one card and on two, and compares the runs.
# Usage: compare.sh LOCKSTEP
set -euo pipefail
lockstep=$(realpath -- "$1")
scratch=$(mktemp -d)
trap 'rm -rf -- "$scratch"' EXIT

for cards in 0 0,1; do
  cp -R -- "$(dirname -- "$0")" "$scratch/$cards"
  (cd -- "$scratch/$cards" && "$lockstep" run --gpus "$cards" --rank-timeout 20s --adapter adapter)
done
cd -- "$scratch"

samples() { grep -o '"sequences":.*' "$1/runs/tiny/rollouts.jsonl"; }
norm() { grep -o '"grad_norm":[^,}]*' "$1/runs/tiny/metrics.jsonl" | cut -d: -f2; }

one=$(samples 0)
two=$(samples 0,1)
if [ "$one" != "$two" ]; then
  echo "two cards sampled other tokens or logprobs than one" >&2
  exit 1
fi
# Where the prompts start alike, one card adds their gradients before it rounds to the 8 bits of bf16, and two after.
awk -v one="$(norm 0)" -v two="$(norm 0,1)" 'BEGIN {
  print "the samples are equal; the gradient norm is " one " on one card, and " two " on two"
  exit !(one > 0 && (one - two) ^ 2 <= (one / 256) ^ 2)
}'

#!/usr/bin/env bash
# Trains the number-search template in a new folder, and scores each stage on the held-out tasks: the base model,
# a supervised warm-up, and GRPO from there. LOCKSTEP names the command. See docs/number-search.md.
set -euo pipefail

if [ $# -lt 1 ]; then
  echo "usage: $0 FOLDER [key=value...]" >&2
  exit 2
fi
lockstep=${LOCKSTEP:-lockstep}
project=$1
shift
settings=("$@")

train() {
  "$lockstep" run "$project" "$@" ${settings[@]+"${settings[@]}"} >&2
}

score() {
  echo "== $1, after $SECONDS s"
  shift
  "$lockstep" eval "$project" --temperature 0 --no-base "$@" ${settings[@]+"${settings[@]}"}
}

"$lockstep" init "$project" --template number-search --name grpo >&2
score "base model"
train --config warmup.yml
score "warm-up" model.path=warmup
train model.path=warmup data.val_split=0.02 # so that run scores a few training tasks, and not the held-out ones again
score "warm-up and GRPO" model.path=grpo
echo "== done, after $SECONDS s"

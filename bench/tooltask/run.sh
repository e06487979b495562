#!/usr/bin/env bash
# Trains the rl-tools template in a new folder, and scores each stage on the test rows: the base model,
# the supervised warm-up, and GRPO from there. LOCKSTEP names the command. See docs/quickstart.md.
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
  "$lockstep" run "$project" data.eval_file=null "$@" ${settings[@]+"${settings[@]}"} >&2
}

score() {
  echo "== $1, after $SECONDS s"
  shift
  "$lockstep" eval "$project" --temperature 0 --no-base data.eval_file=test.jsonl "$@" ${settings[@]+"${settings[@]}"}
}

"$lockstep" init "$project" --template rl-tools --name grpo >&2
score "base model"
train --config warmup.yml
score "warm-up" model.path=warmup
train model.path=warmup
score "warm-up and GRPO" model.path=grpo
echo "== done, after $SECONDS s"

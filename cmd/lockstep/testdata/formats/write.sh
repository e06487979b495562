#!/usr/bin/env bash
# Stores a project and its run as the sample of a new format version: write.sh LOCKSTEP VERSION.
# The sample of a released version is never written again.
set -euo pipefail
lockstep=$(realpath "$1")
here=$(dirname "$(realpath "$0")")
root=$here/../../../..
work=/tmp/lockstep-sample
mkdir "$work" "$here/$2"
trap 'rm -rf "$work"' EXIT
cd "$work"

cp -r "$root/internal/fixture/testdata/qwen3/model" model
find "$root/model/chat/testdata/chatml" -maxdepth 1 -type f ! -name config.json -exec cp {} model \;
cat >config.yml <<'END'
project_name: sample
dataset_type: rl
data: {batch_size: 2, group_size: 2, val_split: 0.25}
model: {path: model, qlora_rank: 1, lora_targets: [q_proj, down_proj]}
rollout: {max_tokens: 4}
trainer: {max_steps: 2, learning_rate: 0.01}
evals: [{step: 1, pass4: false, pass8: false}]
engine: {device: cpu}
END
for prompt in one two three four; do
  echo '{"messages": [{"role": "user", "content": "'$prompt'"}], "rewards": ["length"], "metadata": {"max_length": 1}}'
done >train.jsonl

LOCKSTEP_STATE_DIR=$work/state "$lockstep" run --output run
cp -r config.yml train.jsonl run "$here/$2"

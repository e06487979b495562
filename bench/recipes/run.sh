#!/usr/bin/env bash
# Runs other people's trainers, unedited, against lockstep serve, and fails unless they learn. See docs/tinker.md.
#   sft         the Tinker cookbook's supervised trainer
#   arithmetic  the cookbook's arithmetic RL recipe
#   platoon     Platoon's trainer on number-search; PLATOON names a checkout of github.com/ApGa/platoon at 97e7601
# LOCKSTEP names the command, and TOOLS the folder in which .ci/install-tool put cookbook and platoon.
set -euo pipefail

if [ $# -lt 2 ]; then
  echo "usage: $0 FOLDER {sft|arithmetic|platoon}..." >&2
  exit 2
fi
model=HuggingFaceTB/SmolLM2-135M-Instruct
renderer=qwen3_instruct # plain ChatML, which is this model's format too
here=$(cd "$(dirname "$0")" && pwd)
out=$(mkdir -p "$1" && cd "$1" && pwd)
lockstep=${LOCKSTEP:-lockstep}
cookbook=$TOOLS/cookbook/bin/python
shift

# Platoon executes what the model writes in its own process, and these clients know their vendors' hosts. So
# everything after the download runs without a network, and can write only to FOLDER.
if [ -z "${RECIPES_SANDBOXED:-}" ]; then
  echo '{"messages": [{"role": "user", "content": "Hi"}]}' | "$lockstep" score --model $model >/dev/null # downloads it
  mkdir -p "$out/tmp"
  RECIPES_SANDBOXED=1 exec bwrap --ro-bind / / --dev /dev --proc /proc --bind "$out" "$out" \
    --unshare-net --unshare-pid --die-with-parent "$0" "$out" "$@"
fi
export TINKER_API_KEY=tml-recipes TINKER_TELEMETRY=0 WANDB_MODE=disabled HF_HUB_OFFLINE=1
export LITELLM_LOCAL_MODEL_COST_MAP=True PYTHONDONTWRITEBYTECODE=1 OMP_NUM_THREADS=1
export TMPDIR=$out/tmp IPYTHONDIR=$out/tmp HF_DATASETS_CACHE=$out/tmp

# The server ends with the sandbox.
exec 3< <("$lockstep" serve --model $model --listen 127.0.0.1:0 --state "$out/state" --context 1024 2>"$out/serve.log")
if ! read -r _ _ TINKER_BASE_URL <&3; then
  cat "$out/serve.log" >&2
  exit 1
fi
export TINKER_BASE_URL

# logged NAME COMMAND... keeps a trainer's output in NAME.log.
logged() {
  local name=$1 start=$SECONDS
  shift
  if ! "$@" >"$out/$name.log" 2>&1; then
    tail -n 30 "$out/$name.log" >&2
    return 1
  fi
  echo "== $name trained in $((SECONDS - start)) s"
}

# cookbook_recipe NAME MODULE OPTION...
cookbook_recipe() {
  logged "$1" "$cookbook" -m "tinker_cookbook.recipes.$2.train" model_name=$model renderer_name=$renderer \
    log_path="$out/$1" behavior_if_log_dir_exists=raise lora_rank=8 save_every=0 eval_every=0 "${@:3}"
}

sft() {
  "$cookbook" "$here/dates.py" >"$out/dates.jsonl"
  cookbook_recipe sft chat_sl dataset="$out/dates.jsonl" batch_size=4 learning_rate=1e-3
  "$cookbook" "$here/report.py" sft "$out/sft"
}

# The recipe's default loss, stable_reinforce, has no published definition.
arithmetic() {
  cookbook_recipe arithmetic math_rl env=arithmetic loss_fn=importance_sampling \
    groups_per_batch=16 group_size=8 learning_rate=1e-4 max_steps=30
  "$cookbook" "$here/report.py" arithmetic "$out/arithmetic"
}

# Untrained, this model almost never wins, and Platoon drops groups whose rewards are all equal. So it starts from a
# short supervised warm-up, after which it wins some of the time.
platoon() {
  # LiteLLM would download a vocabulary of which it has a copy.
  local vocabularies=("$TOOLS"/platoon/lib/python*/site-packages/litellm/litellm_core_utils/tokenizers)
  local python=(env TIKTOKEN_CACHE_DIR="${vocabularies[0]}" PYTHONPATH="$PLATOON:$PLATOON/plugins/number-search"
    "$TOOLS/platoon/bin/python")
  "${python[@]}" "$here/number_search.py" >"$out/warmup.jsonl"
  cookbook_recipe warmup chat_sl dataset="$out/warmup.jsonl" batch_size=4 learning_rate=1e-3
  local warm
  warm=$("$cookbook" "$here/report.py" state "$out/warmup")
  logged platoon "${python[@]}" -m platoon.number_search.train_tinker --config "$here/platoon.yaml" \
    --train.model_name $model --train.renderer_name $renderer --tinker_base_url "$TINKER_BASE_URL" \
    --checkpoint.load_checkpoint_path "$warm" --log_path "$out"
  "$cookbook" "$here/report.py" platoon "$out/platoon/run"
}

for part in "$@"; do
  case $part in
    sft | arithmetic | platoon) "$part" ;;
    *)
      echo "$0: no part is called '$part'" >&2
      exit 2
      ;;
  esac
done

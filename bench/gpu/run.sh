#!/usr/bin/env bash
# Tests and measures a GPU, and writes report.txt and each measurement's JSON to $OUT, or else to the
# current folder. A stage runs whatever happened before it. The exit status is 1 if any failed.
set -uo pipefail

# NAME:SECONDS, correctness first. Those up to grpo fit into the default time even if each reaches
# its limit. The others share what is left.
stages=(
  doctor:15 conformance:110 tiles:15 engine:60 learn:15 step:30 memcheck:50 racecheck:80 nccl:25 two-cards:25
  grpo:45 sft-0.6b:20 kernels-moe:30 sft-4b:35 kernels-nf4:20 decode:30 decode-nf4:30 step-moe:60 transformers:120
  step-8b:45 kernels:80 torch-kernels:45 trl-vllm:240 trl:150
)
names=" ${stages[*]%:*} "

usage() {
  echo "usage: $0 [--device cuda|cpu] [--small] [--only STAGE,...] [--minutes N]" >&2
  echo "stages:$names" >&2
  exit 2
}

device=cuda
mode=full
only=
minutes=8
while [ $# -gt 0 ]; do
  case $1 in
    --device)
      device=${2:-}
      [ "$device" = cuda ] || [ "$device" = cpu ] || usage
      shift
      ;;
    --small) mode=small ;;
    --only)
      only=${2:-}
      [[ $only =~ ^[a-z0-9.-]+(,[a-z0-9.-]+)*$ ]] || usage
      for name in ${only//,/ }; do
        [[ $names == *" $name "* ]] || usage
      done
      shift
      ;;
    --minutes)
      minutes=${2:-}
      [[ $minutes =~ ^[1-9][0-9]{0,3}$ ]] || usage
      shift
      ;;
    *) usage ;;
  esac
  shift
done

mkdir -p -- "${OUT:-.}" || exit 1
out=$(cd -- "${OUT:-.}" && pwd)
report=$out/report.txt
# Chosen stages add to an earlier report.
if [ -n "$only" ]; then : >>"$report"; else : >"$report"; fi || exit 1
cd -- "$(dirname -- "$0")" || exit 1
deadline=$((60 * minutes - 8)) # leaves the last stage time to die
summary=()
results=()
unfinished=()
status=0
trap 'exit 130' INT

# The largest programs travel packed, and take their room only during a run.
packed=(lockstep engine.test cuda.test)
trap 'rm -f -- "${packed[@]}"' EXIT
gzip -dkf -- "${packed[@]/%/.gz}" || exit 1

say() { printf '%s\n' "$@" | tee -a "$report"; }

# conclude VERDICT DETAIL ends the stage $name. This and the next few functions read $name and $limit.
conclude() {
  summary+=("$(printf '%-5s %-13s %s' "$1" "$name" "$2")")
  say "${summary[-1]}"
  [ "$1" != FAIL ] || status=1
  [ "$1" != LATE ] || unfinished+=("$name")
}

# run COMMAND... writes to the report as it goes, so that a run that is cut short leaves its findings.
run() {
  local started=$SECONDS left=$((deadline - SECONDS)) result=$out/$name.json
  local allowed=$((limit < left ? limit : left))
  rm -f -- "$result"
  if [ $allowed -lt 5 ]; then
    conclude LATE "not started: the run's time was spent"
    return
  fi
  say "" "== $name: $*"
  timeout --kill-after 2 $allowed "$@" >>"$report" 2>&1
  local code=$? took=$((SECONDS - started))
  if [ $code -eq 0 ]; then
    conclude PASS "$took s"
    [ ! -e "$result" ] || results+=("$result")
  elif [ $code -eq 3 ] && [ "$1" = "$python" ]; then
    conclude SKIP "the peer is not installed, or finds no GPU"
  elif [ $took -lt $allowed ]; then
    conclude FAIL "exit status $code after $took s"
  elif [ $allowed -lt "$limit" ]; then
    conclude LATE "stopped after $took s: the run's time was spent"
  else
    conclude FAIL "stopped at its limit of $limit s"
  fi
}

# bench BENCHMARK FULL_FLAGS SMALL_FLAGS
bench() {
  local flags=$2 shape=tiny words
  [[ $name != *-moe ]] || shape=tiny-moe
  [ $mode = full ] || flags="--model $shape $3"
  read -ra words <<<"$flags"
  run ./lockstep bench "$1" --device "$device" "${words[@]}" --save "$out/$name.json"
}

python=${PYTHON:-python3}

# peer SCRIPT ARGUMENT...
peer() {
  local size=()
  [ $mode = full ] || size=(--small)
  if command -v -- "$python" >/dev/null; then
    run "$python" -B "$@" --device "$device" "${size[@]}" --out "$out/$name.json"
  else
    conclude SKIP "$python is not installed"
  fi
}

sanitize() {
  local sanitizer
  if ! sanitizer=$(PATH=$PATH:${CUDA_HOME:-/usr/local/cuda}/bin command -v compute-sanitizer); then
    conclude SKIP "compute-sanitizer is not installed"
    return
  fi
  # On a large card the quick suite reaches only the small matmul tiles, so two more runs follow it.
  run "$sanitizer" --tool "$name" --error-exitcode 1 --print-limit 20 --target-processes all \
    bash -ec "./conformance -device cuda; ./cuda.test -test.run TestBitsOfEveryTile/GPU;
      ./conformance -device cuda -full -run '^LinearBackward/(packed/.*/)?1700x'"
}

count_cards() {
  if [ -n "${LOCKSTEP_CUDA_DRIVER:-}" ]; then
    echo "${LOCKSTEP_EMULATOR_DEVICES:-1}"
  elif [ -n "${CUDA_VISIBLE_DEVICES:-}" ]; then
    wc -w <<<"${CUDA_VISIBLE_DEVICES//,/ }"
  else
    timeout --kill-after 1 5 nvidia-smi --list-gpus 2>/dev/null | grep -c ^GPU
  fi
}

# with_nccl COMMAND... runs it with the NCCL that came with the peers' PyTorch, unless the user has named one.
with_nccl() {
  local library=${LOCKSTEP_NCCL:-}
  [ -n "$library" ] || library=$("$python" -c 'import nvidia.nccl as n; print(n.__path__[0] + "/lib/libnccl.so.2")' 2>/dev/null)
  run env LOCKSTEP_NCCL="$library" NCCL_DEBUG="${NCCL_DEBUG:-WARN}" "$@"
}

two_cards() {
  if [ "$(count_cards)" -ge 2 ]; then
    with_nccl two-cards/compare.sh ./lockstep
  else
    conclude SKIP "there is no second card"
  fi
}

stage() {
  local small_grpo="--groups 2 --samples 4 --prompt-tokens 70 --new-tokens 8" full=true
  local sft="--kind sft --rank 16" brief="--rows 1,32,2048 --duration 20ms" small_kernels="--rows 1,64 --duration 1ms"
  local nf4_matmuls="--quantize nf4 --op Linear,LinearBackward,ExpertLinear,ExpertLinearBackward"
  [ $mode = full ] || full=false
  case $device:$name in
    cpu:tiles | cpu:step-8b | cpu:memcheck | cpu:racecheck | cpu:nccl | cpu:two-cards | cpu:trl-vllm)
      conclude SKIP "the device is not a GPU"
      ;;
    *:doctor) run ./lockstep doctor --device "$device" ;;
    *:conformance) run ./conformance -device "$device" -full=$full ;;
    *:tiles) run env LOCKSTEP_TEST_DEVICE=cuda ./cuda.test -test.v -test.run 'Test(Bits|Spin)/GPU' ;;
    *:nccl) with_nccl LOCKSTEP_TEST_DEVICE=cuda ./cuda.test -test.v -test.run TestGroupOnGPU ;;
    *:two-cards) two_cards ;;
    # Tests named Emulated need the source tree, and say nothing about this device.
    *:engine) run env LOCKSTEP_TEST_DEVICE="$device" ./engine.test -test.v -test.skip Emulated ;;
    *:learn) run ./lockstep bench learn --device "$device" ;;
    *:grpo) bench step "--model qwen3-0.6b --groups 32 --prompt-tokens 256 --samples 8 --new-tokens 512" "$small_grpo" ;;
    *:sft-*) bench step "--model qwen3-${name#sft-} $sft --sequences 8 --length 2048 --steps 4" "$sft --length 70" ;;
    *:decode) bench decode "--model qwen3-4b --batch 1,2,4,8,16,32" "--batch 1,4 --prompt-tokens 70 --new-tokens 8" ;;
    *:decode-nf4)
      bench decode "--model qwen3-4b --quantize nf4 --batch 1,8,32" "--quantize nf4 --batch 1,4 --prompt-tokens 70 --new-tokens 8"
      ;;
    *:step-moe) bench step "--model gpt-oss-20b --steps 1 --rank 16 --groups 4 --no-reuse" "$small_grpo --no-reuse" ;;
    *:step) bench step "--model qwen3-0.6b --no-reuse" "$small_grpo --no-reuse" ;;
    *:step-8b) bench step "--model qwen3-8b --steps 1 --groups 32 --no-reuse" "$small_grpo --no-reuse" ;;
    *:kernels) bench kernels "--rows 1,16,64,256,4096 --duration 50ms" "$small_kernels" ;;
    *:kernels-moe) bench kernels "--model qwen3-30b-a3b,gpt-oss-20b $brief" "$small_kernels" ;;
    *:kernels-nf4) bench kernels "--model qwen3-8b,qwen3-30b-a3b $nf4_matmuls $brief" "$nf4_matmuls $small_kernels" ;;
    *:torch-kernels) peer peers/gpu_kernels.py ;;
    *:transformers | *:trl | *:trl-vllm) peer peers/gpu_grpo.py "$name" ;;
    *:memcheck | *:racecheck) sanitize ;;
  esac
}

card=$(timeout --kill-after 1 5 nvidia-smi --query-gpu=name,memory.total,driver_version --format=csv,noheader 2>/dev/null) ||
  card="nvidia-smi found none"
rehearsal=true
if [ -n "${LOCKSTEP_CUDA_DRIVER:-}" ]; then
  card="$card; the driver is replaced by $LOCKSTEP_CUDA_DRIVER"
elif [ "$device" = cuda ] && [ $mode = full ]; then
  rehearsal=false
fi
say "Lockstep GPU report, $(date -u '+%Y-%m-%d %H:%M UTC')" "$(cat VERSION.bundle)" \
  "device: $device, $mode run" "card: $card" "host: $(uname -srm), $(nproc) cores"

for entry in "${stages[@]}"; do
  name=${entry%:*}
  limit=${entry#*:}
  if [ -n "$only" ]; then
    [[ ,$only, == *",$name,"* ]] || continue
    limit=$deadline
  fi
  stage
done

say "" "== summary: device $device, $mode run, $SECONDS s" "card: $card" "${summary[@]}" ""
./targets -rehearsal=$rehearsal "${results[@]}" 2>&1 | tee -a "$report" || status=1
if [ ${#unfinished[@]} -gt 0 ]; then
  rest=$(IFS=, && echo "${unfinished[*]}")
  # The table compares a peer only with our step of the same run.
  if [[ ,$rest, =~ ,(transformers|trl|trl-vllm), && ,$rest, != *,grpo,* ]]; then
    rest=grpo,$rest
  fi
  say "" "To finish: run.sh --only $rest --minutes $((2 * minutes))"
  # The default run expects to leave some stages; chosen ones must all end.
  [ -z "$only" ] || status=1
fi
echo "The report is $report"
exit $status

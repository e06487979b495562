#!/usr/bin/env bash
# Tests and measures a GPU, and writes report.txt to $OUT, or else to the current folder.
# Every stage runs whatever happened before it. The exit status is 1 if any failed.
set -uo pipefail

usage() {
  echo "usage: $0 [--device cuda|cpu] [--small]" >&2
  exit 2
}

device=cuda
conformance_size=(-full)
step_size=(--model qwen3-0.6b)
kernels_size=(--duration 50ms)
mode=full
while [ $# -gt 0 ]; do
  case $1 in
    --device)
      device=${2:-}
      [ "$device" = cuda ] || [ "$device" = cpu ] || usage
      shift
      ;;
    --small)
      mode=small
      conformance_size=(-full=false)
      step_size=(--model tiny --groups 2 --samples 4 --prompt-tokens 70 --new-tokens 8)
      kernels_size=(--model tiny --rows "1,64" --duration 1ms)
      ;;
    *) usage ;;
  esac
  shift
done

mkdir -p -- "${OUT:-.}" || exit 1
report=$(cd -- "${OUT:-.}" && pwd)/report.txt
: >"$report" || exit 1
cd -- "$(dirname -- "$0")" || exit 1
summary=()
status=0
trap 'exit 130' INT

say() { printf '%s\n' "$@" | tee -a "$report"; }

# conclude VERDICT NAME DETAIL
conclude() {
  summary+=("$(printf '%-5s %-12s %s' "$1" "$2" "$3")")
  say "${summary[-1]}"
  [ "$1" != FAIL ] || status=1
}

# stage NAME SECONDS COMMAND... writes to the report as it goes, so that a run that is cut short leaves its findings.
stage() {
  local name=$1 limit=$2 started=$SECONDS
  shift 2
  say "" "== $name: $*"
  timeout --kill-after 2 "$limit" "$@" >>"$report" 2>&1
  local code=$? took=$((SECONDS - started))
  if [ $code -eq 0 ]; then
    conclude PASS "$name" "$took s"
  elif [ $took -ge "$limit" ]; then
    conclude FAIL "$name" "stopped at its limit of $limit s"
  else
    conclude FAIL "$name" "exit status $code after $took s"
  fi
}

# sanitize TOOL SECONDS
sanitize() {
  local sanitizer
  if [ "$device" != cuda ]; then
    conclude SKIP "$1" "the device is not a GPU"
  elif ! sanitizer=$(PATH=$PATH:${CUDA_HOME:-/usr/local/cuda}/bin command -v compute-sanitizer); then
    conclude SKIP "$1" "compute-sanitizer is not installed"
  else
    # On a large card the quick suite reaches only the small matmul tiles, so two more runs follow it.
    stage "$1" "$2" "$sanitizer" --tool "$1" --error-exitcode 1 --print-limit 20 --target-processes all \
      bash -ec "./conformance -device cuda; ./cuda.test -test.run TestBitsOfEveryTile/GPU;
        ./conformance -device cuda -full -run LinearBackward/1700x"
  fi
}

card=$(timeout --kill-after 1 5 nvidia-smi --query-gpu=name,memory.total,driver_version --format=csv,noheader 2>/dev/null) ||
  card="nvidia-smi found none"
if [ -n "${LOCKSTEP_CUDA_DRIVER:-}" ]; then
  card="$card; the driver is replaced by $LOCKSTEP_CUDA_DRIVER"
fi
say "Lockstep GPU report, $(date -u '+%Y-%m-%d %H:%M UTC')" "$(cat VERSION.bundle)" \
  "device: $device, $mode run" "card: $card" "host: $(uname -srm), $(nproc) cores"

# The limits add up to 450 s, which leaves each stage 2 s to die within 8 minutes.
# Tests named Emulated are left out: they need the source tree, and say nothing about this device.
stage doctor 15 ./lockstep doctor --device "$device"
stage conformance 95 ./conformance -device "$device" "${conformance_size[@]}"
if [ "$device" = cuda ]; then
  stage tiles 10 env LOCKSTEP_TEST_DEVICE=cuda ./cuda.test -test.v -test.run TestBits/GPU
fi
stage engine 60 env LOCKSTEP_TEST_DEVICE="$device" ./engine.test -test.v -test.skip Emulated
stage learn 15 ./lockstep bench learn --device "$device"
stage step 30 ./lockstep bench step --device "$device" "${step_size[@]}"
if [ "$device" = cuda ] && [ $mode = full ]; then
  stage step-8b 45 ./lockstep bench step --device cuda --model qwen3-8b --steps 1 --groups 32
fi
stage kernels 65 ./lockstep bench kernels --device "$device" "${kernels_size[@]}"
sanitize memcheck 45
sanitize racecheck 70

say "" "== summary: device $device, $mode run, $SECONDS s" "card: $card" "${summary[@]}"
echo "The report is $report"
exit $status

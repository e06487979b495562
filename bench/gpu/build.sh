#!/usr/bin/env bash
# Builds a folder whose run.sh tests and measures a GPU on a machine without Go or a network.
set -euo pipefail

limit_mib=50

if [ $# -ne 1 ] || [ -z "$1" ]; then
  echo "usage: $0 FOLDER" >&2
  exit 2
fi
mkdir -p -- "$1"
bundle=$(cd -- "$1" && pwd)
if [ -n "$(ls -A "$bundle")" ] && [ ! -e "$bundle/VERSION.bundle" ]; then
  echo "$bundle holds other files: name a new folder, an empty one or an earlier bundle" >&2
  exit 1
fi
cd "$(dirname "$0")/../.."

echo "commit $(git describe --always --dirty 2>/dev/null || echo unknown), $(go version)" >"$bundle/VERSION.bundle"
flags=(-ldflags '-s -w')
go build "${flags[@]}" -o "$bundle/lockstep" ./cmd/lockstep
go build "${flags[@]}" -o "$bundle/conformance" ./bench/gpu/conformance
go build "${flags[@]}" -o "$bundle/targets" ./bench/gpu/targets
go test -c "${flags[@]}" -o "$bundle/engine.test" ./engine
go test -c "${flags[@]}" -o "$bundle/cuda.test" ./kernels/cuda
gzip -f "$bundle"/{lockstep,engine.test,cuda.test} # run.sh unpacks them
mkdir -p "$bundle/peers"
install -m 644 bench/peers/*.py "$bundle/peers"
rm -rf "$bundle/two-cards"
cp -R bench/gpu/two-cards "$bundle"
cp -R internal/fixture/testdata/qwen3/{model,adapter} "$bundle/two-cards"
cp model/chat/testdata/chatml/tokenizer* "$bundle/two-cards/model"
install -m 755 bench/gpu/run.sh "$bundle/run.sh"

kib=$(du -sk "$bundle" | cut -f1)
if [ "$kib" -ge $((limit_mib * 1024)) ]; then
  echo "$bundle takes $((kib / 1024)) MiB, and must stay under $limit_mib" >&2
  exit 1
fi
echo "$bundle: $((kib / 1024)) MiB. Copy it to a GPU machine and start run.sh."

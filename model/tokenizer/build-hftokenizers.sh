#!/bin/sh
# Builds libtokenizers.a, the Rust library that -tags hftokenizers links, from
# the source of the daulet/tokenizers version in go.mod. Needs cargo.
#
# Usage, from inside the module: build-hftokenizers.sh FOLDER [release|dev]
set -eu

folder=${1:?usage: build-hftokenizers.sh FOLDER [release|dev]}
profile=${2:-release}
module=github.com/daulet/tokenizers

go mod download "$module"
source=$(go list -m -f '{{.Dir}}' "$module")
mkdir -p "$folder"
folder=$(cd "$folder" && pwd)

CARGO_PROFILE_DEV_DEBUG=false cargo build --locked --profile "$profile" \
	--manifest-path "$source/Cargo.toml" --target-dir "$folder/target"

if [ "$profile" = dev ]; then
	profile=debug
fi
cp "$folder/target/$profile/libtokenizers.a" "$folder/"
echo "Now build with: CGO_LDFLAGS=-L$folder go build -tags hftokenizers ./cmd/lockstep"

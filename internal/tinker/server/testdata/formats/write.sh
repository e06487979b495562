#!/usr/bin/env bash
# Stores a server's state as the sample of a new format version: write.sh VERSION.
# The sample of a released version is never written again.
set -euo pipefail
here=$(dirname "$(realpath "$0")")
cd "$here/../.."
go test -count=1 . -run TestTrainingGoesOnFromTheStateOfEveryVersion -write-sample "$here/$1"
rm "$here/$1/state/lock"

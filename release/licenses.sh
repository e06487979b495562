#!/usr/bin/env bash
# Prints the licences and notices of Go and of every module in the program, as built with the present GOOS, GOARCH and
# CGO_ENABLED. It takes those in a linked package's folder and in the folders above, and fails if a module has none.
set -euo pipefail
shopt -s inherit_errexit nullglob nocaseglob
cd "$(dirname "$0")/.."

# notices NAME ROOT FOLDER lists the files from FOLDER up to ROOT, each as its title, a tab and its path.
notices() {
  local folder=$3 file found=
  while [[ $folder == "$2"* ]]; do
    for file in "$folder"/{licen[cs]e,copying,notice,patents}*; do
      if [[ -f $file && $file != *.go ]]; then
        printf '%s: %s\t%s\n' "$1" "${file#"$2"/}" "$file"
        found=yes
      fi
    done
    folder=${folder%/*}
  done
  if [ -z "$found" ]; then
    echo "$1 has no licence file in $2" >&2
    return 1
  fi
}

goroot=$(go env GOROOT)
{
  notices "Go $(go env GOVERSION)" "$goroot" "$goroot"
  go list -deps -f '{{if and .Module (not .Module.Main)}}{{.Module.Path}} {{.Module.Version}}|{{.Module.Dir}}|{{.Dir}}{{end}}' ./cmd/lockstep |
    while IFS='|' read -r name root folder; do
      notices "$name" "$root" "$folder"
    done
} | LC_ALL=C sort -u | while IFS=$'\t' read -r title file; do
  printf '======== %s\n\n%s\n\n' "$title" "$(<"$file")"
done

#!/usr/bin/env bash
# Makes a 32 MB training text of Debian's dict-gcide package, with apt and without
# root. The text is under the GPL, so it is never committed.
#
#   scripts/fetch-gcide.sh [FILE]    (default: build/gcide.txt)
set -euo pipefail

text=${1:-$(cd "$(dirname "$0")/.." && pwd)/build/gcide.txt}
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

if ! (cd "$work" && apt-get download dict-gcide >&2); then
  echo "could not download dict-gcide; this needs Debian or Ubuntu, after apt-get update" >&2
  exit 1
fi
dpkg-deb --extract "$work"/dict-gcide_*.deb "$work"
zcat "$work/usr/share/dictd/gcide.dict.dz" | iconv -f cp1252 -t utf8 | sed 's/^ *//;/^\[1913 Webster\]$/d' >"$work/text"
mkdir -p "$(dirname "$text")"
mv "$work/text" "$text"
echo "$text"

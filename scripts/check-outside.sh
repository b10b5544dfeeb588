#!/usr/bin/env bash
# Uses HEAD as a stranger would. A module outside the checkout fetches it from a git
# URL and runs a copy of examples/embed; then an installed gpt runs in an empty folder.
# Whatever is not committed is not checked.
set -euo pipefail

module=github.com/octocoral-ml/octocoral
root=$(cd "$(dirname "$0")/.." && pwd)
work=$(mktemp -d)
trap 'chmod -R u+w "$work" && rm -rf "$work"' EXIT

git init --quiet --bare --initial-branch=main "$work/origin.git"
git -C "$work/origin.git" fetch --quiet --update-shallow "$root" HEAD:refs/heads/main
commit=$(git -C "$work/origin.git" rev-parse main)

# For this script alone, git reads the module's URL as that repository's.
entry=${GIT_CONFIG_COUNT:-0}
export GIT_CONFIG_COUNT=$((entry + 1)) \
  "GIT_CONFIG_KEY_$entry=url.file://$work/origin.git.insteadOf" "GIT_CONFIG_VALUE_$entry=https://$module"
export GOPRIVATE=$module GONOPROXY=$module GOWORK=off GOBIN=$work/bin

# The fetch goes to a module cache of its own, so that the user's keeps no unpublished
# commit. A replace line then joins it to the dependencies that the user's has built.
version=$(cd "$work" && GOMODCACHE=$work/cache go list -m -f '{{.Version}}' "$module@$commit")
(cd "$work" && GOMODCACHE=$work/cache go mod download "$module@$version")
fetched=$work/cache/$module@$version

echo "=== examples/embed, in a module that requires $version"
mkdir "$work/outside"
cd "$work/outside"
cp -R "$fetched/examples/embed/." "$fetched/go.sum" .
chmod -R u+w .
rm ./*_test.go
sed "s|$module/examples/embed|example.com/outside|" "$fetched/examples/embed/main.go" >main.go
go mod init example.com/outside
go mod edit -require "$module@$version" -replace "$module=$fetched"
go run -mod=mod . --device cpu --steps 20

echo "=== gpt compare, installed, from an empty folder"
(cd "$fetched" && go install ./examples/gpt)
mkdir "$work/empty"
cd "$work/empty"
"$GOBIN/gpt" compare --device cpu --steps 3 --val-rows 16

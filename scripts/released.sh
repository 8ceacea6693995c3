#!/bin/sh
# Unpacks the last release from git history, builds its module, and prints the directory that holds both.
# The compatibility tests call this. Progress goes to standard error.
set -eu

RELEASE=f024cc7

cd "$(dirname "$0")/.."
released=$PWD/target/released-$RELEASE
if [ ! -f "$released/dist/lameduck.wasm" ]; then
    git cat-file -e "$RELEASE^{commit}" || {
        echo "released.sh: commit $RELEASE is not in this clone; run git fetch --unshallow" >&2
        exit 1
    }
    mkdir -p "$released"
    git archive "$RELEASE" | tar --extract --directory "$released"
    env -u CARGO_TARGET_DIR -u MAKEFLAGS make --directory "$released" build >&2
fi
echo "$released"

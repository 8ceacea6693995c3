#!/bin/sh
# Makes an image of Envoy and dist/lameduck, whose default command is `lameduck run`. It needs no Docker daemon.
# Istio takes the module from the same image: it reads plugin.wasm in the last layer.
#
# usage: sidecar-image.sh BASE TAG OUTPUT.tar     BASE is an image in a registry, with envoy on its PATH
set -eu

base=$1 tag=$2 output=$3
root=$(cd "$(dirname "$0")/.." && pwd)
crane=$("$root/scripts/tool.sh" crane)
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

case $(uname -m) in
x86_64) platform=linux/amd64 ;;
aarch64) platform=linux/arm64 ;;
*) echo "sidecar-image.sh: Envoy has no image for $(uname -m)" >&2 && exit 1 ;;
esac

# A fixed time, owner and mode give the same command the same digest.
install -D -m 755 "$root/dist/lameduck" "$work/usr/local/bin/lameduck"
install -m 644 "$root/dist/lameduck.wasm" "$work/plugin.wasm"
tar --create --format ustar --mtime @946684800 --owner 0 --group 0 --numeric-owner \
    --file "$work/layer.tar" --directory "$work" plugin.wasm usr/local/bin/lameduck
"$crane" mutate "$base" --platform "$platform" --append "$work/layer.tar" \
    --user 65532 --entrypoint /usr/local/bin/lameduck --cmd run --tag "$tag" --output "$output"

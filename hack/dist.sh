#!/bin/sh
# Builds an archive for each of $PLATFORMS in dist/, and their checksums.
set -eu
cd "$(dirname "$0")/.."

VERSION=${VERSION:-$(git describe --tags --always --dirty)}
export VERSION
rm -rf dist
for platform in ${PLATFORMS:-linux/amd64 linux/arm64 darwin/amd64 darwin/arm64}; do
  name=fleetgate_${VERSION}_${platform%/*}_${platform#*/}
  GOOS=${platform%/*} GOARCH=${platform#*/} hack/build-static.sh "dist/$name/fleetgate"
  cp -R README.md docs "dist/$name"
  tar -C dist -czf "dist/$name.tar.gz" "$name"
  rm -r "dist/$name"
done
cd dist
if command -v sha256sum >/dev/null; then
  sha256sum -- *.tar.gz >SHA256SUMS
else
  shasum -a 256 -- *.tar.gz >SHA256SUMS
fi
cat SHA256SUMS

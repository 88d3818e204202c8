#!/bin/sh
# Usage: deb.sh VERSION STAGE OUTPUT
# Makes a package in the folder OUTPUT of what is installed under STAGE/debian/ggufs.
set -eu
version=$1 stage=$2 output=$3
root=$stage/debian/ggufs
umask 022

strip --remove-section=.comment "$root/usr/bin/ggufs"
gzip -9n "$root/usr/share/man/man1/ggufs.1"
install -D -m 644 LICENSE "$root/usr/share/doc/ggufs/copyright"
install -m 644 README.md docs/*.md "$root/usr/share/doc/ggufs"

# dpkg-shlibdeps wants to be run beside a control file, even an empty one. It sees only what is
# linked, so not fusermount3, OpenBLAS, libcurl or libmicrohttpd.
: >"$stage/debian/control"
libraries=$(cd "$stage" && dpkg-shlibdeps -O debian/ggufs/usr/bin/ggufs)

install -d "$root/DEBIAN"
cat >"$root/DEBIAN/control" <<END
Package: ggufs
Version: $version
Architecture: $(dpkg --print-architecture)
Maintainer: The ggufs authors
Installed-Size: $(du -sk "$root/usr" | cut -f1)
Depends: fuse3, libopenblas0, libcurl4 (>= 7.85), libmicrohttpd12 (>= 0.9.75),
 ca-certificates, ${libraries#shlibs:Depends=}
Section: science
Priority: optional
Description: mount a GGUF model as a directory
 A model in a file, on a server or in safetensors can be checked, changed,
 quantised and asked, with no copy and with undo. Keys are text files, tensors
 are arrays, and prompts are answered on the CPU.
END
dpkg-deb --root-owner-group -z1 --build "$root" "$output"

#!/bin/sh
# Usage: sysroot.sh DEBIAN_ARCHITECTURE FOLDER
# Unpacks our libraries for another CPU into FOLDER. apt gets lists of its own there, so the
# system's packages and architectures stay as they are.
set -eu
architecture=$1
folder=$2
work=$folder.partial
rm -rf "$work"
mkdir -p "$work/apt/lists/partial" "$work/apt/archives/partial"
: >"$work/apt/status"

foreign_apt() {
    apt-get -qq -o APT::Architecture="$architecture" -o APT::Architectures="$architecture" \
        -o Dir::State="$work/apt" -o Dir::State::Status="$work/apt/status" \
        -o Dir::Cache="$work/apt" -o APT::Sandbox::User="$(id -un)" "$@"
}

foreign_apt update
foreign_apt install --download-only --no-install-recommends -y libfuse3-dev \
    libopenblas-pthread-dev libpcre2-dev libjansson-dev libutf8proc-dev libxxhash-dev libcmocka-dev \
    libcurl4-openssl-dev nettle-dev libedit-dev libmicrohttpd-dev
for package in "$work"/apt/archives/*.deb; do
    dpkg-deb -x "$package" "$work"
done
rm -rf "$work/apt"
# Links that start at the root would lead to the host's libraries.
find "$work" -type l -lname '/*' | while read -r link; do
    ln -sfr "$work$(readlink "$link")" "$link"
done
mv "$work" "$folder"

#!/bin/bash
# fetch-kernel.sh SERIES DIR unpacks Debian's stock kernel into DIR. It needs no root.
#
#   DIR/vmlinuz        the kernel
#   DIR/lib/modules    all its modules
#   DIR/boot-modules   those that mount the host's files, numbered in load order
set -euo pipefail
series=$1 dir=$2
PATH=$PATH:/usr/sbin:/sbin

mkdir -p "$(dirname "$dir")"
exec 9>"$dir.lock"
flock 9
[ ! -d "$dir" ] || exit 0
work=$dir.part
rm -rf "$work"
mkdir "$work"
cd "$work"

apt_options=()

# Prints the package of this series that one of Debian's metapackages stands for.
image_package() {
	local meta
	for meta in "linux-image-$series-amd64" linux-image-amd64; do
		apt-cache "${apt_options[@]}" depends "$meta" 2>/dev/null || true
	done | awk -v want="linux-image-$series." '$1 == "Depends:" && index($2, want) == 1 && !found++ {print $2}'
}

# Points apt at package lists of our own, for the Debian release that ships this series.
use_debian_archive() {
	local suite=trixie mirror=${DEBIAN_MIRROR:-}
	[ "$series" != 6.1 ] || suite=bookworm
	[ -n "$mirror" ] || mirror=$(sed -n 's/^DEF_MIRROR="\(.*\)"$/\1/p' "$(command -v debootstrap)" 2>/dev/null) || true
	if [ -z "$mirror" ]; then
		echo "apt offers no Debian $series kernel here: run make setup, or set DEBIAN_MIRROR" >&2
		exit 1
	fi
	mkdir -p apt/lists/partial apt/cache
	echo "deb [arch=amd64 signed-by=/usr/share/keyrings/debian-archive-keyring.gpg] $mirror $suite main" >apt/sources.list
	apt_options=(-o "Dir::Etc::SourceList=$work/apt/sources.list" -o Dir::Etc::SourceParts=/dev/null
		-o "Dir::State::Lists=$work/apt/lists" -o Dir::State::Status=/dev/null -o "Dir::Cache=$work/apt/cache")
	apt-get "${apt_options[@]}" -qq update
}

download() {
	local package
	package=$(image_package)
	[ -n "$package" ] && apt-get "${apt_options[@]}" -qq download "$package"
}

if [ -n "${DEBIAN_MIRROR:-}" ] || ! download; then
	use_debian_archive
	download
fi
dpkg-deb -x ./*.deb .
[ -d lib/modules ] || { mkdir -p lib && mv usr/lib/modules lib/; }
mv boot/vmlinuz-* vmlinuz
rm -rf ./*.deb apt usr

release=$(ls lib/modules)
depmod -b . "$release"
mkdir boot-modules
number=10
for module in $(modprobe -d . -S "$release" --show-depends -a virtio_pci 9pnet_virtio 9p overlay | awk '$1 == "insmod" && !seen[$2]++ {print $2}'); do
	xz -dcf "lib/modules/${module##*/lib/modules/}" >"boot-modules/$number-$(basename "$module" .xz)"
	number=$((number + 1))
done
mv "$work" "$dir"

#!/bin/bash
# fetch.sh SUITES ARCH SERIES DIR [PACKAGE...] unpacks Debian's stock kernel into DIR. It needs no root.
# SERIES starts the kernel's version, and may be empty.
#
#   DIR/vmlinuz        the kernel
#   DIR/lib/modules    all its modules
#   DIR/boot-modules   those that mount the host's files, numbered in load order
#   DIR/root           the packages, with all that they need
set -euo pipefail
suites=$1 arch=$2 series=$3 dir=$4
shift 4
PATH=$PATH:/usr/sbin:/sbin

mkdir -p "$(dirname "$dir")"
exec 9>"$dir.lock"
flock 9
[ ! -d "$dir" ] || exit 0
work=$dir.part
rm -rf "$work"
mkdir -p "$work"/apt/{lists/partial,cache/archives/partial}
cd "$work"

known() { apt-get indextargets --no-release-info --format '$(REPO_URI)' | grep "/$1/\$" | sed -n 1p || true; }
mirror=${DEBIAN_MIRROR:-$(known debian)} security=$(known debian-security)
[ -n "$mirror" ] || mirror=$(sed -n 's/^DEF_MIRROR="\(.*\)"$/\1/p' "$(command -v debootstrap)" 2>/dev/null) || true
if [ -z "$mirror" ]; then
	echo "apt knows no mirror of Debian here: run make setup, or set DEBIAN_MIRROR" >&2
	exit 1
fi
# These lists are our own, so the machine's apt stays as it is.
for suite in $suites; do
	[[ $suite == *-security ]] && from=$security || from=$mirror
	[ -z "$from" ] || echo "deb [arch=$arch signed-by=/usr/share/keyrings/debian-archive-keyring.gpg] $from $suite main"
done >apt/sources.list
options=(-o "Dir::Etc::SourceList=$work/apt/sources.list" -o Dir::Etc::SourceParts=/dev/null -o "Dir::State::Lists=$work/apt/lists"
	-o Dir::State::Status=/dev/null -o Debug::NoLocking=true -o "Dir::Cache=$work/apt/cache" -o "APT::Architecture=$arch" -o "APT::Architectures=$arch" -o APT::Sandbox::User="$(id -un)")
apt-get "${options[@]}" -qq update

depends() { apt-cache "${options[@]}" depends "$1" 2>/dev/null | awk -v want="$2" '$1 == "Depends:" && $2 ~ want {print $2}' || true; }
image=$({ depends "linux-image-$series-$arch" "^linux-image-$series" && depends "linux-image-$arch" "^linux-image-$series"; } | sed -n 1p)
[ -n "$image" ] || { echo "Debian has no kernel $series for $arch in $suites" >&2; exit 1; }
# Newer suites have the kernel and its modules in packages of their own.
mapfile -t parts < <(depends "$image" '^linux-(base|binary|modules)-')
apt-get "${options[@]}" -qq download "$image" "${parts[@]}"
for deb in ./*.deb; do dpkg-deb -x "$deb" .; done
[ -d lib/modules ] || { mkdir -p lib && mv usr/lib/modules lib/; }
release=$(ls lib/modules)
mv "$(find boot "lib/modules/$release" -maxdepth 1 -type f -name 'vmlinuz*' | sed -n 1p)" vmlinuz

if [ $# -gt 0 ]; then
	mkdir -p root/usr/{bin,lib,sbin}
	ln -s usr/{bin,lib,sbin} root/
	apt-get "${options[@]}" -qq -y --download-only --no-install-recommends install "$@" >/dev/null
	for deb in apt/cache/archives/*.deb; do dpkg-deb --fsys-tarfile "$deb" | tar -x -C root --keep-directory-symlink; done
	ln -s mawk root/usr/bin/awk
fi
rm -rf ./*.deb apt usr

depmod -b . "$release"
mkdir boot-modules
number=10
for module in $(modprobe -d . -S "$release" --show-depends -a virtio_pci 9pnet_virtio 9p overlay | awk '$1 == "insmod" && !seen[$2]++ {print $2}'); do
	xz -dcf "lib/modules/${module##*/lib/modules/}" >"boot-modules/$number-$(basename "$module" .xz)"
	number=$((number + 1))
done
mv "$work" "$dir"

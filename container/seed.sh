#!/bin/bash
# Unpack Debian's essential packages into ROOT, from this machine's own mirrors, without root.
# It stands in for a registry's base image where none can be reached. base.def finishes the job.
set -euo pipefail
root=$1 work=$2

mkdir -p "$work"/{lists,archives}/partial "$root"/usr/{bin,sbin,lib,lib64} "$root"/seed
for folder in bin sbin lib lib64; do ln -s "usr/$folder" "$root/$folder"; done
: >"$work/status"
apt=(apt-get --quiet --yes -o Debug::NoLocking=1 -o "APT::Sandbox::User=$(id -un)" -o "Dir::Cache=$work"
    -o "Dir::State=$work" -o "Dir::State::status=$work/status")
"${apt[@]}" update
"${apt[@]}" install --download-only --no-install-recommends '?essential' apt fakeroot mawk usr-is-merged
for package in "$work"/archives/*.deb; do
    dpkg-deb --fsys-tarfile "$package" | tar --extract --keep-directory-symlink --no-same-owner -C "$root"
done
mv "$work"/archives/*.deb "$root/seed"
cp "$root/usr/share/base-passwd/passwd.master" "$root/etc/passwd"
cp "$root/usr/share/base-passwd/group.master" "$root/etc/group"
ln -s mawk "$root/usr/bin/awk"

# The distribution's own sources only: the image has no keys for any other.
# shellcheck disable=SC2016
"${apt[@]}" indextargets --format 'deb $(REPO_URI) $(RELEASE) $(COMPONENT) #$(ORIGIN)' 'Created-By: Packages' |
    grep -E '#(Debian|Ubuntu)$' | sort -u >"$root/etc/apt/sources.list"

#!/usr/bin/env bash
# Installs, upgrades or rolls back cathedge on a box, with no network. docs/installing.md describes it.
set -euo pipefail

usage="usage: install.sh WHEEL_FOLDER PROFILE.toml [EXTRA] | install.sh --roll-back"
here=$(cd "$(dirname "$0")" && pwd)
root=${DESTDIR:-} # with DESTDIR, the files are laid out there and the system is left alone
home=$root/opt/cathedge

refuse() { echo "install.sh: $1" >&2; exit 2; }

switch_to() {
    if [[ -e $home/current && $(readlink "$home/current") != "$1" ]]; then
        ln -sfn "$(readlink "$home/current")" "$home/previous"
    fi
    ln -sfn "$1" "$home/next"
    mv -T "$home/next" "$home/current"
    install -D -m 644 -t "$root/etc/systemd/system" "$home/current/units/"*.service
    if [[ -z $root ]]; then
        id cathedge &>/dev/null || useradd --system --no-create-home cathedge
        udevadm control --reload && udevadm trigger --subsystem-match=video4linux
        systemctl daemon-reload
        systemctl enable cathedge
        systemctl restart cathedge-prepare cathedge
    fi
    echo "cathedge is now $1"
}

if [[ ${1:-} == --roll-back ]]; then
    [[ -e $home/previous ]] || refuse "there is no earlier release to go back to"
    switch_to "$(readlink "$home/previous")"
    exit
fi

[[ $# -ge 2 ]] || refuse "$usage"
wheel=("$1"/cathedge-*.whl)
[[ ${#wheel[@]} -eq 1 && -f ${wheel[0]} ]] || refuse "$1 must hold exactly one cathedge wheel"
[[ -f $2 ]] || refuse "$2: no such profile"
release=releases/$({ cat "$1"/*.whl "$here"/../systemd/*.service; echo "${3:-}"; } | sha256sum | cut -c1-12)

if [[ ! -e $home/$release/units ]]; then # made last, so an interrupted release is made again
    # JetPack's TensorRT is one of the system's packages.
    "${PYTHON:-python3}" -m venv --clear ${3:+--system-site-packages} "$home/$release"
    "$home/$release/bin/pip" install --quiet --no-index --find-links "$1" "${wheel[0]}${3:+[$3]}"
    "$home/$release/bin/cathedge" track sim:plain,seconds=0.3 --backend cpu >/dev/null
    cp -r "$here/../systemd" "$home/$release/units"
fi

# A site's own edits are never overwritten.
[[ -e $root/etc/cathedge/box.toml ]] || install -D -m 644 "$2" "$root/etc/cathedge/box.toml"
rules=$root/etc/udev/rules.d/70-cathedge.rules
[[ -e $rules ]] || install -D -m 644 "$here/70-cathedge.rules" "$rules"
switch_to "$release"

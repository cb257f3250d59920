#!/bin/bash
# usage: stage.sh BINARIES FOLDER
# Lays out each package's files, as they are installed, under FOLDER/PACKAGE.
set -euo pipefail
binaries=$(realpath "$1")
folder=$(realpath -m "$2")
cd "$(dirname "$0")/.."

# put PLACE FILE...: into the present package.
put() { install -D -m "${MODE:-644}" -t "$folder/$package/usr/$1" "${@:2}"; }
put_as() { install -D -m 644 "$2" "$folder/$package/usr/$1"; }

# The licences of the libraries that are linked in ask for their texts to go along.
notices() {
  cargo metadata --locked --format-version 1 --filter-platform host-tuple |
    jq -r '.packages[] | select(.source) | "\(.name) v\(.version)\t\(.license)\t\(.manifest_path)"' |
    grep -Ff <(cargo tree --locked -p "$package" -e normal,no-proc-macro --prefix none | cut -d' ' -f1,2) |
    while IFS=$'\t' read -r name licence manifest; do
      printf '\n==== %s (%s) ====\n\n' "$name" "$licence"
      find "$(dirname "$manifest")" -maxdepth 1 -type f \
        \( -iname 'licen[cs]e*' -o -iname 'copying*' -o -iname 'notice*' \) -exec cat {} +
    done
}

what_both_have() {
  MODE=755 put bin "$binaries/$package"
  put_as "lib/sysusers.d/$package.conf" "systemd/$package.sysusers"
  put_as "share/bash-completion/completions/$package" "$manual/completions/$package.bash"
  put share/zsh/site-functions "$manual/completions/_$package"
  put share/fish/vendor_completions.d "$manual/completions/$package.fish"
  put "share/doc/$package" LICENSE-* ./*.md
  put "share/doc/$package/docs" docs/*.md
  notices | gzip -9n >"$folder/$package/usr/share/doc/$package/THIRD-PARTY.gz"
}

manual=$folder/manual
"$binaries/joulebook" manual "$manual"
gzip -9n "$manual"/man1/*.1

package=joulebook-exporter
what_both_have
put lib/systemd/system systemd/joulebook-exporter{.service,-bpf.socket,-bpf@.service}
put share/man/man1 "$manual"/man1/joulebook-exporter*
MODE=755 put libexec/joulebook-exporter slurm/joulebook-prolog
put share/doc/joulebook-exporter/examples systemd/examples/exporter*
rm "$manual"/man1/joulebook-exporter*

package=joulebook
what_both_have
put lib/systemd/system systemd/joulebook{,-prometheus}.service
put share/man/man1 "$manual"/man1/*
MODE=755 put libexec/joulebook slurm/joulebook-mail
put share/doc/joulebook/docs/images docs/images/*
put share/doc/joulebook/examples systemd/examples/{config.yml,environment,local-runs.conf}
put share/joulebook/rules rules/*.yml
put share/joulebook/dashboards/json dashboards/json/*.json
cp -r dashboards/provisioning "$folder/$package/usr/share/joulebook/dashboards/"
put_as share/doc/joulebook/LICENSE-uPlot updater/src/pages/assets/uplot/LICENSE

#!/usr/bin/env bash
# Usage: install.sh install|uninstall PREFIX
# The programs lie together in lib/drayage, where dray join finds edgecore, and bin has links.
set -euo pipefail

prefix=$2
links="cloudcore:cloudcore edgecore:edgecore dray:dray kubectl-dray:dray"

ours() { [[ $(readlink "$1") == ../lib/drayage/* ]]; }

if [ "$1" = install ]; then
	(umask 022 && mkdir -p "$prefix/bin" "$prefix/lib/drayage") || { echo "Run this as root, or give a PREFIX that you may write." >&2 && exit 1; }
	install -m 755 bin/cloudcore bin/edgecore bin/dray "$prefix/lib/drayage"
	for pair in $links; do
		link=$prefix/bin/${pair%:*}
		# KubeEdge has a cloudcore and an edgecore too.
		if [ "${pair#*:}" != dray ] && [ -e "$link" ] && ! ours "$link"; then
			echo "Left $link alone, since it may be KubeEdge's. Drayage's is $prefix/lib/drayage/${pair#*:}." >&2
		else
			ln -sfn "../lib/drayage/${pair#*:}" "$link"
		fi
	done
else
	for pair in $links; do
		if ours "$prefix/bin/${pair%:*}"; then rm "$prefix/bin/${pair%:*}"; fi
		rm -f "$prefix/lib/drayage/${pair#*:}"
	done
	[ ! -d "$prefix/lib/drayage" ] || rmdir --ignore-fail-on-non-empty "$prefix/lib/drayage"
fi

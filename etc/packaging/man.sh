#!/bin/sh
# Prints a page of docs/ as a man page: under another heading, without its links, and with its tables as lists.
set -eu

usage="usage: man.sh PAGE NAME.SECTION SUMMARY"
page=${1:?$usage} name=${2:?$usage} summary=${3:?$usage}

{
	printf '%s %s "" gpu-sessiond gpu-sessiond\n===\n\n# NAME\n%s - %s\n\n# DESCRIPTION\n' "${name%.*}" "${name##*.}" "${name%.*}" "$summary"
	sed -E '1d; s/\[([^]]*)\]\([^)]*\)/\1/g' "$page" | awk -F ' [|] ' '
		!/^[|]/ { row = 0; print; next }
		{ gsub(/^[|] | [|]$/, "") }
		++row == 1 { split($0, header) }
		row > 2 {
			gsub(/\\[|]/, "|")
			printf "%s\n: %s", $1, $NF
			for (i = 2; i < NF; i++) printf " (%s: %s)", tolower(header[i]), $i
			print "\n"
		}'
} | go tool go-md2man

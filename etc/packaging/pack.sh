#!/bin/sh
# Makes a package of what "make install" has put in STAGE. The Makefile runs it, with VERSION set.
set -eu

usage="usage: pack.sh NFPM deb|rpm STAGE DIST"
nfpm=${1:?$usage} format=${2:?$usage} STAGE=${3:?$usage} dist=${4:?$usage}

# The maintainer is whoever builds the package: by Debian's variables, by git's settings, or else the last committer.
if [ -z "${MAINTAINER-}" ]; then
	name=${DEBFULLNAME:-$(git config user.name || git log -1 --format=%cn 2>/dev/null || true)}
	email=${DEBEMAIL:-$(git config user.email || git log -1 --format=%ce 2>/dev/null || true)}
	case $email in
	*\>) MAINTAINER=$email ;; # DEBEMAIL may hold the name too
	*) MAINTAINER="$name <$email>" ;;
	esac
fi
case $MAINTAINER in
?*\ \<?*@?*\>) ;;
*)
	echo "The package needs a maintainer's name and address. Run: make $format MAINTAINER='Name <name@example.org>'" >&2
	exit 1
	;;
esac

doc=$STAGE/usr/share/doc/gpu-sessiond
install -D -m 644 -t "$doc" README.md SECURITY.md
install -D -m 644 -t "$doc/docs" docs/*.md docs/*.svg
cat >"$doc/copyright" <<END
Copyright $(git log -1 --format=%cd --date=format:%Y 2>/dev/null || date +%Y) the gpu-sessiond maintainers.

The programs contain Go's runtime and other Go modules. Their notices are in third-party-notices.gz.
END
{
	echo "Go $(go env GOROOT)"
	go list -deps -f '{{with .Module}}{{if not .Main}}{{.Path}} {{.Dir}}{{end}}{{end}}' ./cmd/sessiond ./pam | sort -u
} | while read -r module dir; do
	printf '\n==== %s\n\n' "$module"
	find "$dir" -maxdepth 1 -type f \( -iname 'licen[cs]e*' -o -iname 'notice*' -o -iname 'copying*' \) -exec cat {} +
done | gzip -9n >"$doc/third-party-notices.gz"
gzip -9n >"$doc/changelog.gz" <<END
gpu-sessiond (${VERSION:?}) unstable; urgency=medium

  * The changes are in the repository's history.

 -- $MAINTAINER  $(git log -1 --format=%cD 2>/dev/null || date -R)
END

GLIBC=$(find "$STAGE" \( -path '*/bin/sessiond' -o -name pam_sessiond.so \) -exec objdump -T {} + | grep -o 'GLIBC_[0-9.]*' | cut -d_ -f2 | sort -V | tail -n1)
ARCH=$(go env GOARCH)
export STAGE GLIBC ARCH MAINTAINER
"$nfpm" package --config etc/packaging/nfpm.yaml --packager "$format" --target "$dist"

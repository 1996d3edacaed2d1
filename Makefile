PREFIX ?= /usr/local
BINDIR ?= $(PREFIX)/bin
LIBEXECDIR ?= $(PREFIX)/libexec/sessiond
UNITDIR ?= $(PREFIX)/lib/systemd/system
# PAM and the bus look in the distribution's directories, whatever PREFIX is.
PAMDIR ?= $(realpath $(dir $(firstword $(wildcard \
	/usr/lib/*/security/pam_permit.so /lib/*/security/pam_permit.so /usr/lib*/security/pam_permit.so))))
DBUSDIR ?= $(if $(filter /usr,$(PREFIX)),/usr/share,/etc)/dbus-1/system.d

VERSION ?= $(shell git describe --tags --always --dirty 2>/dev/null || echo unreleased)
BUILD := .build
SOURCES := go.mod go.sum Makefile $(shell find cmd etc pam sessiond -type f ! -name '*_test.go' ! -path '*/testdata/*')
# cgo gives os/user NSS, and so LDAP's and SSSD's accounts.
GO_BUILD := CGO_ENABLED=1 go build -trimpath -buildvcs=false
E2E := go test -count=1 -timeout=80m -v ./tests/e2e

.PHONY: all install uninstall clean build-deps lab-deps demo test test-unit test-e2e test-matrix bench

all: $(BUILD)/sessiond $(BUILD)/pam_sessiond.so

$(BUILD)/sessiond: $(SOURCES)
	$(GO_BUILD) -ldflags='-s -w -X main.version=$(VERSION)' -o $@ ./cmd/sessiond
	@touch $@

$(BUILD)/pam_sessiond.so: $(SOURCES)
	$(GO_BUILD) -buildmode=c-shared -ldflags="-s -w '-extldflags=-Wl,-T,$(CURDIR)/pam/late_start.ld'" -o $@ ./pam
	@touch $@

install: all
	@test -n '$(PAMDIR)' || { echo "PAM's module directory was not found; set PAMDIR" >&2; exit 1; }
	install -D -m 755 $(BUILD)/sessiond '$(DESTDIR)$(BINDIR)/sessiond'
	install -D -m 644 $(BUILD)/pam_sessiond.so '$(DESTDIR)$(PAMDIR)/pam_sessiond.so'
	install -D -m 644 etc/io.gpusessiond.Manager1.conf '$(DESTDIR)$(DBUSDIR)/io.gpusessiond.Manager1.conf'
	sed 's|@BINDIR@|$(BINDIR)|' etc/sessiond.service.in | install -D -m 644 /dev/stdin '$(DESTDIR)$(UNITDIR)/sessiond.service'
	sed 's|@BINDIR@|$(BINDIR)|' etc/task-prolog.in | install -D -m 755 /dev/stdin '$(DESTDIR)$(LIBEXECDIR)/task-prolog'
	ln -sf task-prolog '$(DESTDIR)$(LIBEXECDIR)/task-prolog-uuids'

uninstall:
	@if grep -qs '^[^#]*pam_sessiond\.so' '$(DESTDIR)'/etc/pam.d/*; then \
		echo "PAM still uses the module, and only root could log in without it. First run: sessiond disable" >&2; exit 1; fi
	rm -f '$(DESTDIR)$(BINDIR)/sessiond' '$(DESTDIR)$(PAMDIR)/pam_sessiond.so' '$(DESTDIR)$(UNITDIR)/sessiond.service' \
		'$(DESTDIR)$(DBUSDIR)/io.gpusessiond.Manager1.conf' \
		'$(DESTDIR)$(LIBEXECDIR)/task-prolog' '$(DESTDIR)$(LIBEXECDIR)/task-prolog-uuids'
	[ ! -d '$(DESTDIR)$(LIBEXECDIR)' ] || rmdir --ignore-fail-on-non-empty '$(DESTDIR)$(LIBEXECDIR)'

clean:
	rm -rf $(BUILD)

build-deps:
	@tests/install-deps.sh gcc libc6-dev libpam0g-dev

lab-deps: build-deps
	@tests/install-deps.sh qemu-system-x86 mmdebstrap debian-archive-keyring e2fsprogs openssh-client rsync

demo: lab-deps
	go run ./tests/demo

test: test-unit test-e2e

test-unit: build-deps
	go test $$(go list ./... | grep -v /tests/e2e)

test-e2e: lab-deps
	$(E2E)

test-matrix: lab-deps
	LAB_SUITE=bookworm LAB_CGROUP=v2 $(E2E)
	LAB_SUITE=bookworm LAB_CGROUP=v1 $(E2E)
	LAB_SUITE=trixie LAB_CGROUP=v2 $(E2E)

# BENCH names some of the benchmarks, as in BENCH='booking scan'.
bench: lab-deps
	go run ./tests/bench $(BENCH)

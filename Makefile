PREFIX ?= /usr/local
BINDIR ?= $(PREFIX)/bin
LIBEXECDIR ?= $(PREFIX)/libexec/sessiond
UNITDIR ?= $(PREFIX)/lib/systemd/system
DATADIR ?= $(PREFIX)/share
ZSHDIR ?= $(DATADIR)/zsh/site-functions
# PAM and the bus look in the distribution's directories, whatever PREFIX is.
PAMDIR ?= $(realpath $(dir $(firstword $(wildcard \
	/usr/lib/*/security/pam_permit.so /lib/*/security/pam_permit.so /usr/lib*/security/pam_permit.so))))
DBUSDIR ?= $(if $(filter /usr,$(PREFIX)),/usr/share,/etc)/dbus-1/system.d

# Before the first tag, the count of commits is what makes a later package an upgrade.
VERSION ?= $(or $(patsubst v%,%,$(shell git describe --tags --match 'v*' 2>/dev/null | tr - +)),0.0.$(shell git rev-list --count HEAD 2>/dev/null || echo 0))
BUILD := .build
SOURCES := go.mod go.sum Makefile $(shell find cmd etc pam sessiond -type f ! -name '*_test.go' ! -path '*/testdata/*')
# cgo gives os/user NSS, and so LDAP's and SSSD's accounts.
# Before glibc 2.36, msteinert/pam does not compile without this.
export CGO_CPPFLAGS := -D_GNU_SOURCE
GO_BUILD := CGO_ENABLED=1 go build -trimpath -buildvcs=false
E2E := go test -count=1 -timeout=80m -v ./tests/e2e
MANUALS := sessiond.1 sessiond-policy.5 pam_sessiond.8
NFPM_VERSION := v2.48.0
NFPM := $(or $(XDG_CACHE_HOME),$(HOME)/.cache)/gpu-sessiond/nfpm-$(NFPM_VERSION)/nfpm

# What this commit offered and stored must keep working.
RELEASED := ec49358
APIDIFF_VERSION := v0.0.0-20261121134650-e1094eeca1b5
APIDIFF := $(or $(XDG_CACHE_HOME),$(HOME)/.cache)/gpu-sessiond/apidiff-$(APIDIFF_VERSION)/apidiff

.PHONY: all install uninstall deb rpm nfpm clean build-deps lab-deps test-deps demo test test-unit test-e2e test-matrix \
	compat bench chaos mutants gpu-check gpu-pack gpu-test
.DELETE_ON_ERROR:

all: $(BUILD)/sessiond $(BUILD)/pam_sessiond.so $(MANUALS:%=$(BUILD)/%.gz)

$(BUILD)/sessiond: $(SOURCES) $(BUILD)/version-$(VERSION)
	$(GO_BUILD) -ldflags='-s -w -X main.version=$(VERSION)' -o $@ ./cmd/sessiond
	@touch $@

$(BUILD)/version-$(VERSION):
	@mkdir -p $(BUILD) && rm -f $(BUILD)/version-* && touch $@

$(BUILD)/pam_sessiond.so: $(SOURCES)
	$(GO_BUILD) -buildmode=c-shared -ldflags="-s -w '-extldflags=-Wl,-T,$(CURDIR)/pam/late_start.ld'" -o $@ ./pam
	@touch $@

man = mkdir -p $(BUILD) && etc/packaging/man.sh $< $(basename $(@F)) '$(1)' >$(basename $@) && gzip -9nf $(basename $@)
$(MANUALS:%=$(BUILD)/%.gz): etc/packaging/man.sh
$(BUILD)/sessiond.1.gz: docs/commands.md
	$(call man,give each login the GPUs of its job or its booking)
$(BUILD)/sessiond-policy.5.gz: docs/policy.md
	$(call man,the policy file of gpu-sessiond)
$(BUILD)/pam_sessiond.8.gz: docs/pam.md
	$(call man,PAM module that keeps a login to its own GPUs)

UNITS := sessiond.service sessiond-docker.socket sessiond-docker.service
ROLE := ansible/roles/gpu_sessiond
ROLE_FILES := $(patsubst etc/%,%,$(wildcard etc/$(ROLE)/*/*.yml))
INSTALLED := $(BINDIR)/sessiond $(PAMDIR)/pam_sessiond.so $(UNITS:%=$(UNITDIR)/%) $(DBUSDIR)/io.gpusessiond.Manager1.conf \
	$(LIBEXECDIR)/task-prolog $(LIBEXECDIR)/task-prolog-uuids $(DATADIR)/sessiond/policy.toml $(DATADIR)/sessiond/jupyterhub.py \
	$(DATADIR)/sessiond/alerts.yml $(ROLE_FILES:%=$(DATADIR)/%) \
	$(foreach page,$(MANUALS),$(DATADIR)/man/man$(subst .,,$(suffix $(page)))/$(page).gz) \
	$(DATADIR)/bash-completion/completions/sessiond $(DATADIR)/fish/vendor_completions.d/sessiond.fish $(ZSHDIR)/_sessiond

# put renames a file into its place, so that no login finds it missing or half written.
put = install -D -m $(1) $(2) '$(DESTDIR)$(3).new' && mv -f '$(DESTDIR)$(3).new' '$(DESTDIR)$(3)'

install: all
	@test -n '$(PAMDIR)' || { echo "PAM's module directory was not found; set PAMDIR" >&2; exit 1; }
	$(call put,755,$(BUILD)/sessiond,$(BINDIR)/sessiond)
	$(call put,644,$(BUILD)/pam_sessiond.so,$(PAMDIR)/pam_sessiond.so)
	$(call put,644,etc/io.gpusessiond.Manager1.conf,$(DBUSDIR)/io.gpusessiond.Manager1.conf)
	sed 's|@BINDIR@|$(BINDIR)|' etc/sessiond.service.in | $(call put,644,/dev/stdin,$(UNITDIR)/sessiond.service)
	sed 's|@BINDIR@|$(BINDIR)|' etc/sessiond-docker.socket.in | $(call put,644,/dev/stdin,$(UNITDIR)/sessiond-docker.socket)
	sed 's|@BINDIR@|$(BINDIR)|' etc/sessiond-docker.service.in | $(call put,644,/dev/stdin,$(UNITDIR)/sessiond-docker.service)
	sed 's|@BINDIR@|$(BINDIR)|' etc/task-prolog.in | $(call put,755,/dev/stdin,$(LIBEXECDIR)/task-prolog)
	ln -sf task-prolog '$(DESTDIR)$(LIBEXECDIR)/task-prolog-uuids'
	$(call put,644,etc/policy.toml,$(DATADIR)/sessiond/policy.toml)
	$(call put,644,etc/jupyterhub.py,$(DATADIR)/sessiond/jupyterhub.py)
	$(call put,644,etc/alerts.yml,$(DATADIR)/sessiond/alerts.yml)
	for file in $(ROLE_FILES); do install -D -m 644 etc/$$file '$(DESTDIR)$(DATADIR)'/$$file || exit; done
	for page in $(MANUALS); do install -D -m 644 -t '$(DESTDIR)$(DATADIR)'/man/man$${page##*.} $(BUILD)/$$page.gz || exit; done
	$(BUILD)/sessiond completion bash | $(call put,644,/dev/stdin,$(DATADIR)/bash-completion/completions/sessiond)
	$(BUILD)/sessiond completion fish | $(call put,644,/dev/stdin,$(DATADIR)/fish/vendor_completions.d/sessiond.fish)
	$(BUILD)/sessiond completion zsh | $(call put,644,/dev/stdin,$(ZSHDIR)/_sessiond)
	[ -n '$(DESTDIR)' ] || sh etc/packaging/postinstall.sh make '$(DATADIR)'

uninstall:
	@if grep -qs '^[^#]*pam_sessiond\.so' '$(DESTDIR)'/etc/pam.d/*; then \
		echo "PAM still uses the module, and only root could log in without it. First run: sessiond disable" >&2; exit 1; fi
	rm -f $(INSTALLED:%='$(DESTDIR)%')
	for dir in '$(DESTDIR)$(LIBEXECDIR)' '$(DESTDIR)$(DATADIR)/sessiond' \
		'$(DESTDIR)$(DATADIR)/$(ROLE)'/* '$(DESTDIR)$(DATADIR)/$(ROLE)'; do \
		[ ! -d "$$dir" ] || rmdir --ignore-fail-on-non-empty "$$dir"; done

DIST ?= dist
deb: LAYOUT = PAMDIR=/usr/lib/$(shell $(CC) -print-multiarch | grep . || echo $$(uname -m)-linux-gnu)/security ZSHDIR=/usr/share/zsh/vendor-completions
rpm: LAYOUT = PAMDIR=/usr/lib64/security
deb rpm: all $(NFPM)
	rm -rf $(BUILD)/$@ && mkdir -p '$(DIST)'
	umask 022 && $(MAKE) install DESTDIR=$(BUILD)/$@ PREFIX=/usr $(LAYOUT) && VERSION=$(VERSION) etc/packaging/pack.sh $(NFPM) $@ $(BUILD)/$@ '$(DIST)'

nfpm: $(NFPM)
$(NFPM):
	GOBIN=$(@D) go install github.com/goreleaser/nfpm/v2/cmd/nfpm@$(NFPM_VERSION)

clean:
	rm -rf $(BUILD) dist

build-deps:
	@tests/install-deps.sh gcc libc6-dev libpam0g-dev binutils

lab-deps: build-deps
	@tests/install-deps.sh qemu-system-x86 mmdebstrap debian-archive-keyring e2fsprogs openssh-client rsync xz-utils

test-deps: lab-deps nfpm
	@tests/install-deps.sh lintian rpm

demo: lab-deps
	go run ./tests/demo

test: test-unit test-e2e

test-unit: build-deps
	go test -race $$(go list ./... | grep -v /tests/e2e)

test-e2e: test-deps
	$(E2E)

# Debian 11's Slurm is too old for the product.
WITHOUT_SLURM := BookingReaches|RunGives|BusyGPUs|ReloadReaches|ConfineUnits|UnmanagedGPU|FloorHolds|BookingThatRan|LeavesNoTrace|FullRun
test-matrix: test-deps
	$(E2E)
	LAB_CGROUP=v1 $(E2E)
	LAB_SELINUX=enforcing $(E2E) -run SELinux
	LAB_SUITE=trixie LAB_BUS=broker LAB_HIDEPID=2 $(E2E)
	LAB_SUITE=forky LAB_BACKEND=native $(E2E)
	LAB_SUITE=bullseye LAB_BACKEND=native $(E2E) -run '$(WITHOUT_SLURM)'

compat: lab-deps $(APIDIFF) .build/release-$(RELEASED)
	cd .build/release-$(RELEASED) && $(APIDIFF) -m -w ../released.api $$(go list -m)
	$(APIDIFF) -m -incompatible .build/released.api $$(go list -m) >.build/api-breaks
	@! grep . .build/api-breaks
	RELEASED=$(RELEASED) $(E2E) -run TestReleased

$(APIDIFF):
	GOBIN=$(@D) go install golang.org/x/exp/cmd/apidiff@$(APIDIFF_VERSION)

.build/release-%:
	rm -rf $@.new && mkdir -p $@.new && git archive -o $@.tar $* && tar -xf $@.tar -C $@.new && mv $@.new $@

# BENCH names some of the benchmarks, as in BENCH='booking scan'.
bench: lab-deps
	go run ./tests/bench $(BENCH)

# A box leaves out the clock, power cuts and holders. For those: LAB_BACKEND=qemu make chaos
chaos: lab-deps
	CHAOS_FAULTS=$${CHAOS_FAULTS:-500} go test -count=1 -timeout=0 -v ./tests/e2e -run 'TestChaos$$'

mutants: lab-deps
	go run ./tests/mutants

# These are for a machine with NVIDIA's or AMD's driver. Run them as root.
gpu-check:
	go run ./tests/gpucheck

# PACK names the result of "make gpu-pack", on a machine that cannot build it.
gpu-test: $(if $(PACK),,gpu-pack)
	rm -rf $(BUILD)/gpu-test && mkdir -p $(BUILD) && tar -C $(BUILD) --numeric-owner -xf '$(or $(PACK),$(DIST)/gpu-test.tar.xz)'
	$(BUILD)/gpu-test/run

NOT_PACKED := var/cache/apt var/lib/apt usr/share/man usr/share/perl perl libperl* gconv
gpu-pack: lab-deps
	rm -rf $(BUILD)/gpu-test && mkdir -p $(BUILD)/gpu-test '$(DIST)'
	go run ./tests/gpupack $(BUILD)/gpu-test
	go test -c -trimpath -ldflags=-s -o $(BUILD)/gpu-test/e2e ./tests/e2e
	install tests/gpupack/run $(BUILD)/gpu-test
	tar -C $(BUILD) --numeric-owner $(NOT_PACKED:%=--exclude='%') -caf '$(DIST)/gpu-test.tar.xz' gpu-test

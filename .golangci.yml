version: "2"

run:
  timeout: 15m

linters:
  default: standard
  enable:
    - bodyclose
    - copyloopvar
    - depguard
    - errname
    - errorlint
    - exhaustive
    - gocritic
    - lll
    - misspell
    - modernize
    - nilerr
    - noctx
    - nolintlint
    - predeclared
    - revive
    - unconvert
    - unparam
    - usetesting
    - wastedassign
  settings:
    exhaustive:
      default-signifies-exhaustive: true
    lll:
      line-length: 120
      tab-width: 4
    depguard:
      rules:
        module:
          # The module runs inside sshd, and links only what its calls need.
          files: ["**/pam/*.go", "!$test"]
          list-mode: strict
          allow:
            - $gostd
            - C
            - github.com/coreos/go-systemd/v22/journal
            - github.com/gpu-sessiond/gpu-sessiond/sessiond/api
            - golang.org/x/sys/unix
  exclusions:
    presets:
      - std-error-handling # Close and printing

formatters:
  enable:
    - gofmt
    - goimports

issues:
  max-issues-per-linter: 0
  max-same-issues: 0

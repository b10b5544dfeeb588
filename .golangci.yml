version: "2"
run:
  tests: true
  timeout: 10m
linters:
  default: standard
  enable:
    - bodyclose
    - copyloopvar
    - dupl
    - durationcheck
    - errname
    - errorlint
    - gocheckcompilerdirectives
    - gocognit
    - gocritic
    - intrange
    - makezero
    - misspell
    - nilerr
    - nolintlint
    - predeclared
    - reassign
    - revive
    - testifylint
    - thelper
    - unconvert
    - unparam
    - usestdlibvars
    - usetesting
    - wastedassign
  settings:
    gocognit:
      min-complexity: 35
    nolintlint:
      require-explanation: true
      require-specific: true
    testifylint:
      # Many results here must match bit for bit.
      disable: [float-compare]
    thelper:
      # A test's body may be a function of its own, and testing.TB is called t too.
      test: { begin: false }
      benchmark: { begin: false }
      tb: { begin: false, name: false }
  exclusions:
    generated: strict
    presets: [std-error-handling]
formatters:
  enable: [gofmt, goimports]
  settings:
    goimports:
      local-prefixes: [github.com/octocoral-ml/octocoral]
issues:
  max-issues-per-linter: 0
  max-same-issues: 0

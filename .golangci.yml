version: "2"
run:
  allow-parallel-runners: true
  build-tags: [toolkit, reference, rnow, sdk, browser, wandb, mpi, client]
linters:
  default: standard
  enable: [errorlint, nilerr, revive, unconvert]
  exclusions:
    presets: [std-error-handling]
formatters:
  enable: [gofmt]
issues:
  max-issues-per-linter: 0
  max-same-issues: 0

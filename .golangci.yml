version: "2"
linters:
  default: standard
  enable: [errorlint, misspell, nilerr, unconvert, usestdlibvars, wastedassign]
  settings:
    misspell:
      ignore-rules: [cancelled]
formatters:
  enable: [gofmt]

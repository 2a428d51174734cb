version: "2"
linters:
  default: standard
  enable: [errorlint, misspell, nilerr, unconvert, usestdlibvars, wastedassign]
  settings:
    misspell:
      ignore-rules: [cancelled]
  exclusions:
    rules:
      - {path: example_test\.go, linters: [errcheck], source: defer}
formatters:
  enable: [gofmt]

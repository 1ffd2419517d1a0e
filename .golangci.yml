version: "2"

run:
  build-tags: [e2e, long, vm, chaos, no_btrfs, no_devmapper, no_zfs, grpcnotrace]

linters:
  default: standard
  enable: [bodyclose, copyloopvar, depguard, durationcheck, errorlint, nolintlint, revive, unconvert, usestdlibvars, wastedassign]
  settings:
    # The layers of docs/architecture.md, from the top. Each rule names one, and keeps all below from importing it.
    depguard:
      rules:
        cli:
          files: ["**/internal/**", "!$test", "!**/internal/cli/**"]
          deny: [{pkg: muster/internal/cli}]
        fleet-ui-lab:
          files: ["**/internal/**", "!$test", "!**/internal/{cli,fleet,ui,lab}/**"]
          deny: [{pkg: muster/internal/fleet}, {pkg: muster/internal/ui}, {pkg: muster/internal/lab}]
        service:
          files: ["**/internal/**", "!$test", "!**/internal/{cli,fleet,ui,lab,service}/**"]
          deny: [{pkg: muster/internal/service}]
        node:
          files: ["**/internal/**", "!$test", "!**/internal/{cli,fleet,ui,lab,service,node}/**"]
          deny: [{pkg: muster/internal/node}]
        doctor-addon:
          files: ["**/internal/**", "!$test", "!**/internal/{cli,fleet,ui,lab,service,node,doctor,addon}/**"]
          deny: [{pkg: muster/internal/doctor}, {pkg: muster/internal/addon}]
        join:
          files: ["**/internal/**", "!$test", "!**/internal/{cli,fleet,ui,lab,service,node,doctor,addon,join}/**"]
          deny: [{pkg: muster/internal/join}]
        components:
          files: ["**/internal/**", "!$test", "!**/internal/{cli,fleet,ui,lab,service,node,doctor,addon,join,kube,podnet,containers,registries}/**"]
          deny: [{pkg: muster/internal/kube}, {pkg: muster/internal/podnet}, {pkg: muster/internal/containers}, {pkg: muster/internal/registries}]
        datastore-and-links:
          files: ["**/internal/**", "!$test", "!**/internal/{cli,fleet,ui,lab,service,node,doctor,addon,join,kube,podnet,containers,registries,datastore,backup,link,discovery}/**"]
          deny: [{pkg: muster/internal/datastore}, {pkg: muster/internal/backup}, {pkg: muster/internal/link}, {pkg: muster/internal/discovery}]
        machine:
          files: ["**/internal/**", "!$test", "!**/internal/{cli,fleet,ui,lab,service,node,doctor,addon,join,kube,podnet,containers,registries,datastore,backup,link,discovery,config,state,supervise,payload,host,dial,probe}/**"]
          deny: [{pkg: muster/internal/config}, {pkg: muster/internal/state}, {pkg: muster/internal/supervise}, {pkg: muster/internal/payload}, {pkg: muster/internal/host}, {pkg: muster/internal/dial}, {pkg: muster/internal/probe}]
    errcheck:
      exclude-functions:
        # A failed print to a terminal or a closing connection leaves nobody to tell.
        - fmt.Fprint
        - fmt.Fprintf
        - fmt.Fprintln
        # These end the test themselves. The finding that they return is a result, not a failure.
        - (*muster/test/harness.Host).WantFinding
        - (*muster/test/harness.Cluster).WantFailure
  exclusions:
    rules:
      # Files that are written are closed with a check, by renameio or by hand. The rest only release something.
      - linters: [errcheck]
        source: "^\\s*defer .*\\.Close\\(\\)$"

formatters:
  enable: [gofmt]

issues:
  max-issues-per-linter: 0
  max-same-issues: 0

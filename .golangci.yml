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
          files: ["**/internal/**", "!$test", "!**/internal/{cli,fleet,migrate,ui,lab}/**"]
          deny: [{pkg: muster/internal/fleet}, {pkg: muster/internal/migrate}, {pkg: muster/internal/ui}, {pkg: muster/internal/lab}]
        service-node:
          files: ["**/internal/**", "!$test", "!**/internal/{cli,fleet,migrate,ui,lab,service,node}/**"]
          deny: [{pkg: muster/internal/service}, {pkg: muster/internal/node}]
        operations:
          files: ["**/internal/**", "!$test", "!**/internal/{cli,fleet,migrate,ui,lab,service,node,admin,offline}/**"]
          deny: [{pkg: muster/internal/admin}, {pkg: muster/internal/offline}]
        controller:
          files: ["**/internal/**", "!$test", "!**/internal/{cli,fleet,migrate,ui,lab,service,node,admin,offline,controller}/**"]
          deny: [{pkg: muster/internal/controller}]
        controlplane:
          files: ["**/internal/**", "!$test", "!**/internal/{cli,fleet,migrate,ui,lab,service,node,admin,offline,controller,controlplane}/**"]
          deny: [{pkg: muster/internal/controlplane}]
        parts:
          files: ["**/internal/**", "!$test", "!**/internal/{cli,fleet,migrate,ui,lab,service,node,admin,offline,controller,controlplane,identity,keys,quorum,worker,upgrade}/**"]
          deny: [{pkg: muster/internal/identity}, {pkg: muster/internal/keys}, {pkg: muster/internal/quorum}, {pkg: muster/internal/worker}, {pkg: muster/internal/upgrade}]
        contracts:
          files: ["**/internal/**", "!$test", "!**/internal/{cli,fleet,migrate,ui,lab,service,node,admin,offline,controller,controlplane,identity,keys,quorum,worker,upgrade,plan,api,protocol,logbook}/**"]
          deny: [{pkg: muster/internal/plan}, {pkg: muster/internal/api}, {pkg: muster/internal/protocol}, {pkg: muster/internal/logbook}]
        doctor-addon:
          files: ["**/internal/**", "!$test", "!**/internal/{cli,fleet,migrate,ui,lab,service,node,admin,offline,controller,controlplane,identity,keys,quorum,worker,upgrade,plan,api,protocol,logbook,doctor,addon}/**"]
          deny: [{pkg: muster/internal/doctor}, {pkg: muster/internal/addon}]
        join:
          files: ["**/internal/**", "!$test", "!**/internal/{cli,fleet,migrate,ui,lab,service,node,admin,offline,controller,controlplane,identity,keys,quorum,worker,upgrade,plan,api,protocol,logbook,doctor,addon,join}/**"]
          deny: [{pkg: muster/internal/join}]
        components:
          files: ["**/internal/**", "!$test", "!**/internal/{cli,fleet,migrate,ui,lab,service,node,admin,offline,controller,controlplane,identity,keys,quorum,worker,upgrade,plan,api,protocol,logbook,doctor,addon,join,kube,podnet,containers,registries}/**"]
          deny: [{pkg: muster/internal/kube}, {pkg: muster/internal/podnet}, {pkg: muster/internal/containers}, {pkg: muster/internal/registries}]
        datastore-and-links:
          files: ["**/internal/**", "!$test", "!**/internal/{cli,fleet,migrate,ui,lab,service,node,admin,offline,controller,controlplane,identity,keys,quorum,worker,upgrade,plan,api,protocol,logbook,doctor,addon,join,kube,podnet,containers,registries,datastore,backup,vault,link,discovery,announce}/**"]
          deny: [{pkg: muster/internal/datastore}, {pkg: muster/internal/backup}, {pkg: muster/internal/vault}, {pkg: muster/internal/link}, {pkg: muster/internal/discovery}, {pkg: muster/internal/announce}]
        machine:
          files: ["**/internal/**", "!$test", "!**/internal/{cli,fleet,migrate,ui,lab,service,node,admin,offline,controller,controlplane,identity,keys,quorum,worker,upgrade,plan,api,protocol,logbook,doctor,addon,join,kube,podnet,containers,registries,datastore,backup,vault,link,discovery,announce,config,state,supervise,payload,host,dial,probe,loop}/**"]
          deny: [{pkg: muster/internal/config}, {pkg: muster/internal/state}, {pkg: muster/internal/supervise}, {pkg: muster/internal/payload}, {pkg: muster/internal/host}, {pkg: muster/internal/dial}, {pkg: muster/internal/probe}, {pkg: muster/internal/loop}]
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

//go:build e2e && long

package e2e

import (
	"fmt"
	"regexp"
	"strconv"
	"testing"

	"muster/internal/lab"
	"muster/internal/testkit"
	"muster/test/harness"
	"muster/test/workload/image"
)

// postgres takes its programs, their C library and its user from the node, since a lab has no registry.
const postgres = `
apiVersion: v1
kind: Service
metadata: {name: db}
spec: {selector: {app: db}, ports: [{port: 5432}]}
---
apiVersion: apps/v1
kind: StatefulSet
metadata: {name: db}
spec:
  selector: {matchLabels: {app: db}}
  template:
    metadata: {labels: {app: db}}
    spec:
      securityContext: {runAsUser: 65534, runAsGroup: 65534}
      containers:
      - name: postgres
        image: "` + image.Name + `"
        env: [{name: PATH, value: "%[1]s/bin:/bin"}, {name: PGDATA, value: /data/db}]
        command:
        - sh
        - -ec
        - |
          [ -d /data/db ] || { initdb --username postgres --auth trust --data-checksums; echo 'host all all all trust' >>/data/db/pg_hba.conf; }
          rm -f /data/db/postmaster.pid
          exec postgres -c listen_addresses='*' -c unix_socket_directories=/tmp
        lifecycle: {preStop: {exec: {command: [pg_ctl, stop, --mode, fast]}}}
        readinessProbe: {exec: {command: [pg_isready, --host, /tmp]}, periodSeconds: 1}
        volumeMounts:
        - {name: data, mountPath: /data}
        - {name: node, mountPath: "%[1]s", subPath: "%[2]s", readOnly: true}
        - {name: node, mountPath: /lib, subPath: usr/lib, readOnly: true}
        - {name: node, mountPath: /lib64, subPath: usr/lib64, readOnly: true}
        - {name: node, mountPath: /etc/passwd, subPath: etc/passwd, readOnly: true}
      volumes: [{name: node, hostPath: {path: /}}]
  volumeClaimTemplates: [{metadata: {name: data}, spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}}]
`

// database is reached from the server's host, through its Service.
type database struct {
	t              *testing.T
	c              *harness.Cluster
	prefix, server string
}

func (d database) command(program string, args ...string) []string {
	return append([]string{d.prefix + "/bin/" + program, "--host", d.server, "--username", "postgres"}, args...)
}

func (d database) number(query string) int {
	return testkit.Must(strconv.Atoi(d.c.On("s1").Output(d.command("psql", "-Atc", query)...)))
}

func (d database) rows() int { return d.number("select count(*) from pgbench_history") }

func (d database) wantOn(node func(string) bool) (on string) {
	on = wantOnlyPod(d.c, "db", node).Spec.NodeName
	d.c.Eventually("the database answers", func() error { return d.c.On("s1").Run(d.command("psql", "-c", "select 1")...).Err() })
	return on
}

// wantSound checks every page and index, and that each table's balances add up to the sum of all transfers.
func (d database) wantSound() {
	d.c.On("s1").Output(d.command("pg_amcheck", "--install-missing", "--heapallindexed", "--parent-check", "--all")...)
	testkit.Equal(d.t, d.number(`select count(distinct total) from (select sum(abalance) total from pgbench_accounts union all select sum(tbalance) from pgbench_tellers
		union all select sum(bbalance) from pgbench_branches union all select sum(delta) from pgbench_history) totals`), 1)
}

// load runs pgbench until the database goes away. committed waits for that, and returns how many transactions it was told of.
func (d database) load() (committed func() int) {
	pgbench, before := d.c.On("s1").Lab.Service("pgbench"), d.rows()
	d.c.Must(pgbench.Start(d.command("pgbench", "--no-vacuum", "--client", "4", "--rate", "300", "--time", "3600", "postgres")))
	d.wantRows(before + 500)
	return func() int {
		_, err := pgbench.Wait(d.t.Context())
		d.c.Must(err)
		log := testkit.Must(pgbench.Log())
		count := regexp.MustCompile(`actually processed: (\d+)`).FindStringSubmatch(log)
		if count == nil {
			d.t.Fatalf("pgbench has printed:\n%s", log)
		}
		return before + testkit.Must(strconv.Atoi(count[1]))
	}
}

func (d database) wantRows(least int) {
	d.c.Eventually("transactions are committed", func() error {
		if rows := d.rows(); rows < least {
			return fmt.Errorf("there are %d of %d", rows, least)
		}
		return nil
	})
}

func TestPostgreSQLOutlivesItsNode(t *testing.T) {
	prefix := harness.Built(t, "build/stock/postgresql", "long-test-inputs")
	c := harness.Start(t, lab.IPv4)
	s1 := c.Server("s1", "--node-taint", "reserved=true:NoSchedule")
	c.Agent("a1")
	wantDefaultClass(c, "local-path")
	c.Apply(fmt.Sprintf(postgres, prefix, prefix[1:]))
	db := database{t, c, prefix, clusterIPOf(c, "db")}
	db.wantOn(isNode("a1"))
	a2 := c.Agent("a2")
	s1.Output(db.command("pgbench", "--initialize", "--scale", "5", "postgres")...)

	committed := db.load()
	t.Logf("backup: %+v", runJob(c, s1, "backup", "data-db-0"))
	db.wantRows(db.rows() + 100)
	t.Logf("move: %+v", runJob(c, s1, "move", "data-db-0", "--to", "a2"))
	db.wantOn(isNode("a2"))
	db.wantSound()
	if rows, told := db.rows(), committed(); rows < told {
		t.Fatalf("%d transactions were committed before the move, and %d are there", told, rows)
	}

	db.load()
	saved := db.rows()
	t.Logf("backup: %+v", runJob(c, s1, "backup", "data-db-0"))
	db.wantRows(db.rows() + 100)
	lost := c.Holder("a2")
	a2.Destroy()
	c.WantOffline(lost)

	book := openManual(t, c, "docs/recovery.md").takeFrom("muster volume list")
	testkit.Contains(t, book.do(s1, "volume list"), "default/data-db-0", "a2 (offline)")
	book.do(s1, "volume restore", "NAMESPACE/CLAIM", "default/data-db-0")
	book.do(s1, "node remove", "NAME", "a2")
	book.wantFinished()
	db.wantOn(isNode("a1"))
	db.wantSound()
	if rows := db.rows(); rows < saved {
		t.Errorf("%d transactions were committed before the backup, and %d are there", saved, rows)
	}

	// The first backup was taken under load too.
	oldest := s1.Shell(`muster volume backups -o json | grep -o '"taken": *"[^"]*' | cut -d'"' -f4 | sort | head -1`)
	runJob(c, s1, "restore", "data-db-0", "--at", oldest)
	db.wantOn(isNode("a1"))
	db.wantSound()
	if rows := db.rows(); rows < 500 || rows >= saved {
		t.Errorf("the first backup has %d transactions, and the second %d", rows, saved)
	}
}

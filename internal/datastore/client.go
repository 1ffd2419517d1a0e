package datastore

import (
	"context"
	"strings"

	clientv3 "go.etcd.io/etcd/client/v3"

	"muster/internal/roster"
)

// The roster lies outside Kubernetes' /registry, where no admission webhook can reach it.
const (
	recordPrefix = "/muster/roster/"
	// guardKey is written by every transaction, so its revision is the roster's.
	guardKey = "/muster/revision"
)

// Client talks to this server's own etcd. It is the roster's backend.
type Client struct {
	etcd   *clientv3.Client
	member Etcd
}

// Close ends the connection.
func (c *Client) Close() { _ = c.etcd.Close() }

// Revision implements roster.Backend.
func (c *Client) Revision(ctx context.Context) (int64, error) {
	reply, err := c.etcd.Get(ctx, guardKey)
	if err != nil || len(reply.Kvs) == 0 {
		return 0, err
	}
	return reply.Kvs[0].ModRevision, nil
}

// Load implements roster.Backend.
func (c *Client) Load(ctx context.Context) (roster.Snapshot, error) {
	reply, err := c.etcd.Txn(ctx).Then(clientv3.OpGet(guardKey), clientv3.OpGet(recordPrefix, clientv3.WithPrefix())).Commit()
	if err != nil {
		return roster.Snapshot{}, err
	}
	snapshot := roster.Snapshot{Records: map[string][]byte{}, Revision: guardsRevision(reply)}
	for _, record := range reply.Responses[1].GetResponseRange().Kvs {
		snapshot.Records[strings.TrimPrefix(string(record.Key), recordPrefix)] = record.Value
	}
	return snapshot, nil
}

// guardsRevision takes the reply to a transaction that first reads guardKey.
func guardsRevision(reply *clientv3.TxnResponse) (revision int64) {
	for _, guard := range reply.Responses[0].GetResponseRange().Kvs {
		revision = guard.ModRevision
	}
	return revision
}

// Commit implements roster.Backend.
func (c *Client) Commit(ctx context.Context, revision int64, changes map[string][]byte) (int64, bool, error) {
	operations := []clientv3.Op{clientv3.OpPut(guardKey, "")}
	for key, record := range changes {
		if record == nil {
			operations = append(operations, clientv3.OpDelete(recordPrefix+key))
		} else {
			operations = append(operations, clientv3.OpPut(recordPrefix+key, string(record)))
		}
	}
	reply, err := c.etcd.Txn(ctx).If(clientv3.Compare(clientv3.ModRevision(guardKey), "=", revision)).Then(operations...).Else(clientv3.OpGet(guardKey)).Commit()
	if err != nil {
		return 0, false, err
	}
	if !reply.Succeeded {
		return guardsRevision(reply), false, nil
	}
	return reply.Header.Revision, true, nil
}

// Watch reports each commit to the roster, from any server, until the watch breaks. It first calls began, after
// which nothing can be missed.
func (c *Client) Watch(ctx context.Context, began func(), hear func(roster.Commit)) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	// The guard's key sorts just before the records'. etcd never divides one revision's events between replies.
	everything := clientv3.WithRange(clientv3.GetPrefixRangeEnd(recordPrefix))
	for reply := range c.etcd.Watch(clientv3.WithRequireLeader(ctx), guardKey, everything, clientv3.WithPrevKV(), clientv3.WithCreatedNotify()) {
		if err := reply.Err(); err != nil {
			return err
		}
		if reply.Created {
			began()
		}
		for _, commit := range commitsOf(reply.Events) {
			hear(commit)
		}
	}
	return ctx.Err()
}

// commitsOf relies on each to write the guard first.
func commitsOf(events []*clientv3.Event) (commits []roster.Commit) {
	for _, event := range events {
		if key, isRecord := strings.CutPrefix(string(event.Kv.Key), recordPrefix); key == guardKey {
			commits = append(commits, roster.Commit{Before: event.PrevKv.GetModRevision(), Revision: event.Kv.ModRevision, Changes: map[string][]byte{}})
		} else if isRecord && len(commits) > 0 {
			commits[len(commits)-1].Changes[key] = event.Kv.Value
		}
	}
	return commits
}

package backup

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"strings"

	"github.com/minio/minio-go/v7"
	"github.com/minio/minio-go/v7/pkg/credentials"
	"github.com/minio/minio-go/v7/pkg/s3utils"

	"muster/internal/finding"
)

// S3Scheme starts the address of an object.
const S3Scheme = "s3://"

// mostObjects bounds a listing, against a server that pages for ever.
const mostObjects = 100_000

// S3Options say where a bucket is, and how to get in.
type S3Options struct {
	Endpoint, EndpointCA               string
	Insecure, SkipVerify               bool
	Bucket, Region, Folder             string
	AccessKey, SecretKey, SessionToken string
	// Authorities, in PEM, is the content of EndpointCA, for a server that lacks the file.
	Authorities string
}

// S3 is a Store in a folder of a bucket.
type S3 struct {
	client         *minio.Client
	bucket, prefix string
}

// NewS3 checks the options, and contacts nobody. It never looks for credentials beyond those given.
func NewS3(options S3Options) (*S3, error) {
	if options.Bucket == "" {
		return nil, invalidS3("etcd-s3 needs etcd-s3-bucket").WithFix("name the bucket")
	}
	if err := s3utils.CheckValidBucketName(options.Bucket); err != nil {
		return nil, invalidS3("%.64q is not a bucket's name", options.Bucket).With("error", "%v", err).WithFix("give the name alone; a path in it goes in etcd-s3-folder")
	}
	if (options.AccessKey == "") != (options.SecretKey == "") {
		return nil, invalidS3("etcd-s3-access-key and etcd-s3-secret-key go together").WithFix("give both")
	}
	host, secure, err := options.server()
	if err != nil {
		return nil, err
	}
	transport, err := options.transport()
	if err != nil {
		return nil, err
	}
	client, err := minio.New(host, &minio.Options{
		Creds:  credentials.NewStaticV4(options.AccessKey, options.SecretKey, options.SessionToken),
		Secure: secure, Region: options.Region, Transport: transport, MaxRetries: 3,
	})
	if err != nil {
		return nil, invalidEndpoint()
	}
	store := &S3{client: client, bucket: options.Bucket}
	if folder := strings.Trim(options.Folder, "/"); folder != "" {
		store.prefix = folder + "/"
	}
	return store, nil
}

func invalidS3(format string, args ...any) *finding.Finding {
	return finding.New(finding.ConfigInvalid, format, args...)
}

// Location is the address of the backup of that name.
func (s *S3) Location(name string) string { return S3Scheme + s.bucket + "/" + s.prefix + name }

// Upload copies a file. A bucket with Object Lock takes nothing without a checksum, and MD5 is the one that every server knows.
func (s *S3) Upload(ctx context.Context, name, path string) error {
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	defer file.Close()
	info, err := file.Stat()
	if err != nil {
		return err
	}
	_, err = s.client.PutObject(ctx, s.bucket, s.prefix+name, file, info.Size(), minio.PutObjectOptions{ContentType: "application/octet-stream", SendContentMd5: true})
	return s.explain("write", name, err)
}

// List implements Store.
func (s *S3) List(ctx context.Context) (entries []Entry, _ error) {
	seen := 0
	for object := range s.client.ListObjectsIter(ctx, s.bucket, minio.ListObjectsOptions{Prefix: s.prefix + "muster-"}) {
		if seen++; seen > mostObjects {
			object.Err = fmt.Errorf("the folder has over %d objects", mostObjects)
		}
		if object.Err != nil {
			return nil, s.explain("list", "", object.Err)
		}
		if entry, named := ParseName(strings.TrimPrefix(object.Key, s.prefix)); named {
			entry.Size, entry.Location = object.Size, s.Location(entry.Name)
			entries = append(entries, entry)
		}
	}
	return entries, s.explain("list", "", ctx.Err())
}

// Open implements Store.
func (s *S3) Open(ctx context.Context, name string) (io.ReadCloser, error) {
	body, _, _, err := minio.Core{Client: s.client}.GetObject(ctx, s.bucket, s.prefix+name, minio.GetObjectOptions{})
	if minio.ToErrorResponse(err).Code == minio.NoSuchKey {
		return nil, finding.New(finding.NotFound, "there is no object %s", s.Location(name)).WithFix("check the spelling against `muster backup list`")
	}
	if err != nil {
		return nil, s.explain("read", name, err)
	}
	return download{body, s, name}, nil
}

// Object is a name in a folder of the bucket.
type Object struct {
	Name string `json:"name"`
	Size int64  `json:"size"`
}

// Objects lists a subfolder, with the folders in it.
func (s *S3) Objects(ctx context.Context, folder string) (objects []Object, _ error) {
	const most = 10 * mostObjects
	prefix := s.prefix + folder + "/"
	for object := range s.client.ListObjectsIter(ctx, s.bucket, minio.ListObjectsOptions{Prefix: prefix}) {
		if len(objects) == most {
			object.Err = fmt.Errorf("the folder has over %d objects", most)
		}
		if object.Err != nil {
			return nil, s.explain("list", folder, object.Err)
		}
		objects = append(objects, Object{strings.Trim(strings.TrimPrefix(object.Key, prefix), "/"), object.Size})
	}
	return objects, s.explain("list", folder, ctx.Err())
}

// Put is Upload for what is in memory.
func (s *S3) Put(ctx context.Context, name string, data []byte) error {
	_, err := s.client.PutObject(ctx, s.bucket, s.prefix+name, bytes.NewReader(data), int64(len(data)),
		minio.PutObjectOptions{ContentType: "application/octet-stream", SendContentMd5: true, DisableMultipart: true})
	return s.explain("write", name, err)
}

// ReadRange returns less than length if the object ends first.
func (s *S3) ReadRange(ctx context.Context, name string, offset, length int64) ([]byte, error) {
	var options minio.GetObjectOptions
	if err := options.SetRange(offset, offset+length-1); err != nil {
		return nil, err
	}
	body, _, _, err := minio.Core{Client: s.client}.GetObject(ctx, s.bucket, s.prefix+name, options)
	switch answer := minio.ToErrorResponse(err); {
	case answer.Code == minio.NoSuchKey:
		return nil, finding.New(finding.NotFound, "there is no object %s", s.Location(name))
	case answer.StatusCode == http.StatusRequestedRangeNotSatisfiable:
		return nil, nil
	case err != nil:
		return nil, s.explain("read", name, err)
	}
	defer body.Close()
	return io.ReadAll(io.LimitReader(download{body, s, name}, length))
}

// download tells a connection that broke from a backup that is cut short.
type download struct {
	io.ReadCloser
	store *S3
	name  string
}

func (d download) Read(buffer []byte) (int, error) {
	n, err := d.ReadCloser.Read(buffer)
	if err != io.EOF { //nolint:errorlint // A wrapped EOF is a connection that broke.
		err = d.store.explain("read", d.name, err)
	}
	return n, err
}

// Remove implements Store.
func (s *S3) Remove(ctx context.Context, name string) error {
	return s.explain("delete", name, s.client.RemoveObject(ctx, s.bucket, s.prefix+name, minio.RemoveObjectOptions{}))
}

func (s *S3) explain(verb, name string, err error) error {
	if err == nil {
		return nil
	}
	failure := finding.New(finding.S3Unavailable, "cannot %s %s", verb, s.Location(name)).With("endpoint", "%s", s.client.EndpointURL())
	if reach, ok := errors.AsType[*finding.Finding](err); ok {
		return failure.With("error", "%s", reach.Summary)
	}
	answer := minio.ToErrorResponse(err)
	if answer.StatusCode == 0 {
		return failure.With("error", "%.300s", err.Error())
	}
	failure = failure.With("answer", "%d %.64s: %.200s", answer.StatusCode, answer.Code, cmp.Or(answer.Message, "no reason given"))
	switch {
	case answer.Code == minio.NoSuchBucket:
		return failure.WithFix("create the bucket, or correct etcd-s3-bucket")
	case answer.StatusCode == http.StatusForbidden:
		return failure.WithFix("check etcd-s3-access-key and etcd-s3-secret-key, and that they may %s there", verb)
	}
	return failure
}

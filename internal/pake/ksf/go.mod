module github.com/bytemare/ksf

go 1.26.0

require golang.org/x/crypto v0.58.0

name: muster
arch: ${PACKAGE_ARCH}
version: ${VERSION}
version_schema: none
section: admin
maintainer: The Muster Authors
description: Kubernetes in one binary, for small machines
license: Apache-2.0
depends: [nftables, ca-certificates]
# The programs in the binary are compressed already, and old releases of dpkg know no zstd.
deb: {compression: gzip}
rpm: {compression: "gzip:1"}
contents:
  - {src: "build/${ARCH}/bin/muster", dst: /usr/bin/muster, expand: true, file_info: {mode: 0755}}
  - {src: build/share/man/man1/muster.1.gz, dst: /usr/share/man/man1/}
  - {src: build/share/bash-completion/completions/muster, dst: /usr/share/bash-completion/completions/}
  - {src: build/share/zsh/vendor-completions/_muster, dst: /usr/share/zsh/vendor-completions/}
  - {src: build/share/fish/vendor_completions.d/muster.fish, dst: /usr/share/fish/vendor_completions.d/}
  - {src: build/share/muster/alerts.yaml, dst: /usr/share/muster/}
  - {src: LICENSE, dst: /usr/share/doc/muster/}
  - {src: NOTICE, dst: /usr/share/doc/muster/}
scripts:
  postinstall: packaging/postinstall.sh
  preremove: packaging/preremove.sh

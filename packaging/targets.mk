# `make install` for this machine, and `make dist` for everyone else's.

PREFIX ?= /usr/local
ARCHES ?= amd64 arm64 arm
NFPM := build/tools/nfpm-v2.48.0
MD2MAN := build/tools/go-md2man-v2.0.7
SHARE := build/share

.PHONY: install dist share

install: deps ## Put muster, its completions and its man page under PREFIX
	@$(MAKE) --no-print-directory build share
	$(AS_ROOT) install -D -m 755 $(BINARY) $(DESTDIR)$(PREFIX)/bin/muster
	$(AS_ROOT) cp -R $(SHARE) $(DESTDIR)$(PREFIX)/

dist: ## Fill dist/ with packages, tarballs and checksums for ARCHES
	rm -rf dist
	@$(MAKE) --no-print-directory $(addprefix dist-,$(ARCHES)) SMALL=1

dist-%: share $(NFPM)
	@GOARCH=$* scripts/install-deps.sh
	@$(MAKE) --no-print-directory build GOARCH=$* BINARY=build/$*/bin/muster
	@packaging/pack.sh $* $(VERSION) $(NFPM)

# These come from the command line's own definitions, so they need none of the packed programs.
share: $(MD2MAN)
	@GOARCH=$(HOSTARCH) go build -trimpath -o build/muster-cli ./cmd/muster
	@mkdir -p $(addprefix $(SHARE)/,muster man/man1 bash-completion/completions zsh/vendor-completions fish/vendor_completions.d)
	@cp packaging/alerts.yaml $(SHARE)/muster/
	@build/muster-cli completion bash >$(SHARE)/bash-completion/completions/muster
	@build/muster-cli completion zsh >$(SHARE)/zsh/vendor-completions/_muster
	@build/muster-cli completion fish >$(SHARE)/fish/vendor_completions.d/muster.fish
	@sed '1c % MUSTER 1\n\n# NAME\n\nmuster - Kubernetes in one binary\n\n# COMMANDS' docs/commands.md | $(MD2MAN) | gzip -9n >$(SHARE)/man/man1/muster.1.gz

tool.nfpm := github.com/goreleaser/nfpm/v2/cmd/nfpm
tool.go-md2man := github.com/cpuguy83/go-md2man/v2

$(NFPM) $(MD2MAN): NAME = $(firstword $(subst -v, ,$(@F)))
$(NFPM) $(MD2MAN):
	GOARCH=$(HOSTARCH) GOBIN=$(abspath $(@D)) go install -trimpath $(tool.$(NAME))@$(patsubst $(NAME)-%,%,$(@F))
	@mv $(@D)/$(NAME) $@

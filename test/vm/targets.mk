.PHONY: test-vm

test-vm: deps ## The scenarios that need a kernel of their own, in emulated Debian machines; RUN=regexp picks some
	@$(MAKE) --no-print-directory build dist-amd64 dist-arm64 dist-arm build/vm/disk build/vm-arm64/disk build/vm-arm/disk
	$(GO_TEST) -exec '$(AS_ROOT)' -tags vm -timeout 90m -run '$(RUN)' ./test/vm

build/vm/disk: scripts/vm-image.sh
	@mkdir -p $(@D)
	$(AS_ROOT) scripts/vm-image.sh $(@D)

build/vm-%/disk: scripts/vm-image-arm.sh
	@mkdir -p $(@D)
	$(AS_ROOT) scripts/vm-image-arm.sh $(@D) $*

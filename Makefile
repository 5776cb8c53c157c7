# One test unpacks cloud-init, to compare its network converter with ours.
CLOUD_INIT_NEEDS := $(addprefix python3-,configobj jinja2 jsonpatch jsonschema netifaces oauthlib requests yaml)
# Debian and Ubuntu package names. `image` needs the first list; `kimg up` the second; the tests all three.
BUILD_PACKAGES := ca-certificates debian-archive-keyring gcc libc6-dev mmdebstrap qemu-utils uidmap xorriso
VM_PACKAGES := $(if $(filter aarch64,$(shell uname -m)),qemu-efi-aarch64 qemu-system-arm,ovmf qemu-system-x86 seabios)
LAB_PACKAGES := iproute2 nftables openssh-client runc slirp4netns $(VM_PACKAGES)
TEST_PACKAGES := age apt-utils attr busybox cryptsetup-bin curl dosfstools erofs-utils gdisk gpg gpg-agent mtools openssl skopeo umoci \
	ansible-core dpkg-dev git ipxe-qemu sbsigntool strace python3 $(CLOUD_INIT_NEEDS)
# Only `test-full` needs these.
FULL_PACKAGES := dnsmasq-base docker-registry genisoimage iptables libvirt-clients libvirt-daemon-system libxml2-utils prometheus vagrant vagrant-libvirt virtinst
# These compile for arm64, run its programs during a build, and boot it.
CROSS_PACKAGES := gcc-aarch64-linux-gnu libc6-dev-arm64-cross
ARM64_PACKAGES := arch-test qemu-efi-aarch64 qemu-system-arm qemu-user-static
ARM64 := aarch64-unknown-linux-gnu

RECIPE ?= recipes/default.toml
BENCH ?= *
export PATH := $(PATH):$(HOME)/.cargo/bin:/usr/sbin:/sbin
# Container nodes need root. Only the test programs run as root, so that root owns none of cargo's files.
AS_ROOT := $(if $(filter 0,$(shell id -u)),,--config 'target."cfg(unix)".runner="sudo --preserve-env=KIMG_BENCH_ROUNDS,KIMG_CACHE,KIMG_SAMPLES,KIMG_OVF_SCHEMA,KIMG_SOAK_FAULTS,KIMG_SOAK_SEED"')
END_TO_END := cargo test $(AS_ROOT) --locked --workspace --test

.PHONY: agent-arm64 bench dist fuzz image release test test-arm64 test-full lint unit build-packages test-packages

release: build-packages
	cargo build --locked --release -p kimg -p kimg-firstboot

# The agent that an amd64 machine bakes into arm64 images.
agent-arm64:
	@scripts/install-missing $(CROSS_PACKAGES)
	rustup target add $(ARM64)
	CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_LINKER=aarch64-linux-gnu-gcc cargo build --locked --release -p kimg-firstboot --target $(ARM64)
	install -D target/$(ARM64)/release/kimg-firstboot target/release/kimg-firstboot-arm64

image: release
	target/release/kimg build $(RECIPE)

dist: release
	@scripts/install-missing dpkg-dev git
	scripts/dist target/release dist

test: lint unit
	$(END_TO_END) quick -- --test-threads=1

test-full: test
	@scripts/install-missing $(FULL_PACKAGES)
	cargo test --locked --workspace --lib --bins -- --ignored
	$(END_TO_END) full -- --test-threads=1

test-arm64: agent-arm64 test-packages
	@scripts/install-missing $(ARM64_PACKAGES)
	cargo build --locked --workspace
	cp target/release/kimg-firstboot-arm64 target/debug
	$(END_TO_END) full -- --ignored arm64

bench: release test-packages
	@scripts/install-missing xz-utils
	cargo bench $(AS_ROOT) --locked -p kimg-tests --bench '$(BENCH)'

fuzz:
	@scripts/install-missing g++
	scripts/fuzz 600

lint: test-packages
	cargo fmt --all --check
	scripts/import-circles
	scripts/import-circles tests/src tests/quick tests/full
	cargo clippy --locked --workspace --all-targets -- --deny warnings
	cargo check --locked --workspace --all-targets

unit: test-packages
	cargo build --locked --workspace
	cargo test --locked --workspace --lib --bins

build-packages:
	@scripts/install-missing $(BUILD_PACKAGES) $(LAB_PACKAGES)

test-packages:
	@scripts/install-missing $(BUILD_PACKAGES) $(LAB_PACKAGES) $(TEST_PACKAGES)

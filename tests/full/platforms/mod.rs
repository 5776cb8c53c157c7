//! Emulated machines: firmware, installers, Secure Boot, clouds, arm64, VMware, Vagrant and Kubernetes in VMs.

mod arm64;
mod bare_metal;
mod boot_chain;
mod clouds;
mod drivers_and_vmware;
mod machine;
mod pod_encryption;
mod vagrant;
mod vm_cluster;
mod worker_vm;

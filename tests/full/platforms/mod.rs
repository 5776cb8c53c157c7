//! Emulated machines: firmware, installers, Secure Boot, VMware, Vagrant and Kubernetes in VMs.

mod bare_metal;
mod boot_chain;
mod drivers_and_vmware;
mod machine;
mod pod_encryption;
mod vagrant;
mod vm_cluster;
mod worker_vm;

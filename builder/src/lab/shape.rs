//! The options of `kimg up` and `kimg test` that choose a lab's machines.

use std::path::PathBuf;

use clap::{Args, ValueEnum, value_parser};
use kimg_base::size::Size;
use kimg_lab::{Driver, Firmware, MAX_CONTROL_PLANES, MAX_WORKERS, Shape};

#[derive(Args)]
pub struct ShapeOptions {
    /// How to run the nodes [default: container for root, otherwise qemu]
    #[arg(long)]
    driver: Option<DriverOption>,
    /// The number of control planes. They also run workloads, and the first 1, 3 or 5 run etcd [default: 1]
    #[arg(long, value_name = "N", conflicts_with = "cluster", value_parser = value_parser!(u8).range(1..=MAX_CONTROL_PLANES.into()))]
    control_planes: Option<u8>,
    /// The number of workers. With --cluster, they join the file's first pool [default: 0, but 1 for `kimg test` without --cluster]
    #[arg(long, value_name = "N", value_parser = value_parser!(u8).range(..=i64::from(MAX_WORKERS)))]
    workers: Option<u8>,
    /// Boot the nodes of this cluster file
    #[arg(long, value_name = "CLUSTER.toml")]
    cluster: Option<PathBuf>,
    /// The firmware that VMs boot with [default: uefi]
    #[arg(long)]
    firmware: Option<FirmwareOption>,
    /// The memory of each node, such as 2GiB [default: no limit for containers; for VMs, enough for the node's role]
    #[arg(long, value_name = "SIZE")]
    memory: Option<Size>,
}

#[derive(Clone, Copy, ValueEnum)]
enum DriverOption {
    /// Containers, which start quickly. Needs root
    Container,
    /// VMs, which boot the real firmware, kernel and disk. Uses KVM if it works
    Qemu,
}

#[derive(Clone, Copy, ValueEnum)]
enum FirmwareOption {
    Uefi,
    Bios,
}

impl From<ShapeOptions> for Shape {
    fn from(ShapeOptions { driver, control_planes, workers, cluster, firmware, memory }: ShapeOptions) -> Self {
        let driver = driver.map(|driver| match driver {
            DriverOption::Container => Driver::Container,
            DriverOption::Qemu => Driver::Qemu,
        });
        let firmware = firmware.map(|firmware| match firmware {
            FirmwareOption::Uefi => Firmware::Uefi,
            FirmwareOption::Bios => Firmware::Bios,
        });
        Self { driver, control_planes, workers, cluster, firmware, memory }
    }
}

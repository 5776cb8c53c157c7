//! The recipe: what the user asks for, read and validated without the network.

mod addons;
mod archives;
mod chart_files;
mod charts;
mod check;
mod disk_sizes;
mod helmignore;
mod inputs;
mod kernel_args;
mod load;
mod manifests;
mod mentions;
mod patterns;
mod remote_chart;
mod runtimes;
mod schema;
mod settings;
mod values;
mod versions;

pub use self::schema::Recipe;
pub(crate) use self::{
    chart_files::{ChartFiles, MAX_CHART_SIZE},
    disk_sizes::{DEFAULT_SLOT_SIZE, GIB, check_disk_size, check_slot_size, smallest_disk},
    inputs::{ArchiveFile, ChartSource, RenderedChart, WantedChart, WantedImage},
    kernel_args::KernelArgs,
    manifests::Budget,
    mentions::unbaked,
    remote_chart::{OCI, RemoteChart},
    schema::{File, VMWARE_TOOLS},
    settings::Word,
    values::{DebianRelease, Destination, Kernel, Source},
};

//! Recognises the platform from the firmware's tables or a `ds=` hint, without using the network.

use kimg_model::cloud_init::seed::Platform;
use serde_json::{Map, Value};

use super::firmware::COMMAND_LINE;
use crate::system::machine::Machine;

const SERVICE_URL: &str = "http://169.254.169.254";
/// The vendor alone would also fit Hyper-V.
const AZURE_ASSET_TAG: &str = "7783-7084-3265-9085-8269-3286-77";

const OPENSTACK_NAMES: [&str; 6] = [
    "OpenStack Nova",
    "OpenStack Compute",
    "OpenTelekomCloud",
    "SAP CCloud VM",
    "HUAWEICLOUD",
    "Samsung Cloud Platform",
];

/// A hint of the form `ds=PLATFORM;s=URL;h=HOSTNAME;i=INSTANCE`.
#[derive(Default)]
pub struct Hint {
    pub platform: Platform,
    pub url: Option<String>,
    pub meta_data: Map<String, Value>,
}

impl Hint {
    pub fn of(machine: &Machine) -> Option<Self> {
        [machine.dmi("product_serial"), machine.hardware_fact(COMMAND_LINE)].iter().find_map(|line| Self::parse(line))
    }

    pub fn parse(line: &str) -> Option<Self> {
        // Boot loaders need the `;` quoted or escaped, and may leave the quotes or backslashes in.
        let line = line.replace(['"', '\'', '\\'], "");
        let mut items = line
            .split_whitespace()
            .find_map(|word| word.strip_prefix("ds=").or(word.strip_prefix("ci.ds=")))?
            .split(';');
        let name = items.next()?.to_ascii_lowercase();
        let platform = serde_json::from_value(name.trim_end_matches("-net").into()).ok()?;
        let mut hint = Self { platform, ..Self::default() };
        for (key, value) in items.filter_map(|item| item.split_once('=')) {
            match key {
                "s" | "seedfrom" => hint.url = Some(value.to_owned()),
                "h" => drop(hint.meta_data.insert("local-hostname".to_owned(), value.into())),
                "i" => drop(hint.meta_data.insert("instance-id".to_owned(), value.into())),
                _ => drop(hint.meta_data.insert(key.to_owned(), value.into())),
            }
        }
        Some(hint)
    }
}

/// Returns the platform, and the base URL of its metadata service.
pub fn recognise(machine: &Machine) -> Option<(Platform, String)> {
    let (platform, url) =
        Hint::of(machine).map(|hint| (hint.platform, hint.url)).or_else(|| Some((from_firmware(machine)?, None)))?;
    Some((platform, url.unwrap_or_else(|| SERVICE_URL.to_owned())))
}

fn from_firmware(machine: &Machine) -> Option<Platform> {
    let [vendor, product, serial, asset_tag] =
        ["sys_vendor", "product_name", "product_serial", "chassis_asset_tag"].map(|key| machine.dmi(key));
    // One random UUID in 4,096 starts with `ec2`, so also check the serial number, which repeats it on EC2's Xen hosts.
    let is_xen_ec2 = machine.hardware_fact("/sys/hypervisor/uuid").starts_with("ec2")
        && serial.to_ascii_lowercase().starts_with("ec2");
    let signs = [
        (Platform::OpenStack, OPENSTACK_NAMES.contains(&&*product) || OPENSTACK_NAMES.contains(&&*asset_tag)),
        (Platform::Ec2, vendor == "Amazon EC2" || is_xen_ec2),
        (Platform::Gce, product == "Google Compute Engine" || serial.starts_with("GoogleCloud-")),
        (Platform::Hetzner, vendor == "Hetzner"),
        (Platform::Azure, asset_tag == AZURE_ASSET_TAG),
        (Platform::Vmware, vendor == "VMware, Inc."),
    ];
    signs.into_iter().find(|(_, seen)| *seen).map(|(platform, _)| platform)
}

//! Reads the seed on Azure: the custom data from the disc of the first boot, and the rest from the metadata service.

mod report;
mod xml;

use anyhow::{Result, bail};
use kimg_model::{
    cloud_init::seed::{Platform, SeedFiles, decode_base64},
    values::{
        digest::Digest,
        problem::{Code, Problem},
    },
};
use serde_json::{Value, json};

pub use self::report::Reporter;
use super::{
    drive,
    http::{Service, broken},
    tree::Tree,
};
use crate::{state::kept_seed, system::machine::Machine};

/// The key in the meta-data with the digest of the user data over which the custom data was preferred.
const PASSED_OVER: &str = "passed-over-user-data";
/// How long a boot waits for the disc. Azure takes it away for good once the node has reported ready.
const DISC_SECONDS: u64 = 120;

pub fn read(service: &mut Service, machine: &Machine) -> Result<SeedFiles> {
    service.set_header("metadata", b"true")?;
    let instance: Value = serde_json::from_slice(&service.required("metadata/instance?api-version=2021-08-01")?)
        .map_err(|_| broken("the instance's metadata is not JSON".to_owned()))?;
    let compute = &instance["compute"];
    let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
    let keys = compute["publicKeys"].as_array().into_iter().flatten();
    let group = text(&compute["resourceGroupName"]);
    let resource = text(&compute["resourceId"]).replacen(
        &format!("/resourceGroups/{group}/"),
        &format!("/resourceGroups/{}/", group.to_lowercase()),
        1,
    );
    let mut meta_data = json!({
        "instance-id": compute["vmId"],
        "local-hostname": compute["osProfile"]["computerName"],
        "region": compute["location"],
        "availability-zone": compute["zone"],
        "public-keys": Vec::from_iter(keys.map(|key| text(&key["keyData"]).replace(['\r', '\n'], ""))),
        "provider-id": (!resource.is_empty()).then(|| format!("azure://{resource}")),
    });

    let mut user_data = decoded("user data", &text(&compute["userData"]))?;
    let digest = json!(Digest::of(&user_data));
    // Custom data wins, as in cloud-init. It cannot be changed, so user data that is set later replaces it.
    let kept = kept_seed::files(machine).ok().flatten().filter(|kept| kept.platform == Platform::Azure);
    let has_custom_data =
        |kept: &SeedFiles| kept.meta_data_object().is_ok_and(|it| it.get(PASSED_OVER) == Some(&digest));
    let custom_data = match kept {
        Some(kept) if has_custom_data(&kept) => kept.user_data,
        Some(_) => Vec::new(),
        None => match custom_data(machine)? {
            None if user_data.is_empty() && is_early_in_boot(machine) => bail!(no_disc()),
            found => found.unwrap_or_default(),
        },
    };
    if !custom_data.is_empty() {
        (user_data, meta_data[PASSED_OVER]) = (custom_data, digest);
    }
    let (origin, meta_data) = (service.describe(), meta_data.to_string().into());
    Ok(SeedFiles { platform: Platform::Azure, origin, user_data, meta_data, ..SeedFiles::default() })
}

fn is_early_in_boot(machine: &Machine) -> bool {
    let uptime = fs_err::read_to_string(machine.path("/proc/uptime")).unwrap_or_default();
    uptime.split('.').next().and_then(|seconds| seconds.parse::<u64>().ok()).is_some_and(|it| it < DISC_SECONDS)
}

fn no_disc() -> Problem {
    let cause = "the machine has no user data, and Azure's disc with its custom data has not appeared";
    Problem::new(Code::MetadataUnreachable, cause, "The node keeps looking for two minutes")
}

/// Returns `None` if there is no disc.
fn custom_data(machine: &Machine) -> Result<Option<Vec<u8>>> {
    for disc in drive::once_probed(machine, || drive::matching(machine, &|_, file_system| file_system == "udf")) {
        if let Some(file) = disc.with_mounted(machine, &|folder| folder.get("ovf-env.xml"))? {
            let document = String::from_utf8_lossy(&file);
            return decoded("custom data", xml::text_of(&document, "CustomData")?.unwrap_or_default()).map(Some);
        }
    }
    Ok(None)
}

fn decoded(what: &str, base64: &str) -> Result<Vec<u8>> {
    Ok(decode_base64(base64.as_bytes()).ok_or_else(|| broken(format!("the machine's {what} is not base64")))?)
}

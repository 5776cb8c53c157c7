//! Reads the platform's meta-data. Each platform has its own names for the same few facts.

use serde_json::{Map, Value as Json, json};

use super::{
    encoding::{self, Allowance},
    error::{Result, invalid},
    files::{Platform, SeedFiles},
    ssh_key::SshKey,
};
use crate::values::{
    cloud::ProviderId,
    problem::{Code, Problem},
    yaml::{self, Field, Fields, Warnings},
};

const FILE: &str = "meta-data";

pub struct MetaData {
    pub instance_id: String,
    pub hostname: Option<Field>,
    pub public_keys: Vec<SshKey>,
    pub network: EmbeddedNetwork,
    pub vendor_data: String,
    pub all: Map<String, Json>,
}

/// A network configuration inside the meta-data, where Hetzner, VMware and old NoCloud seeds put it.
pub enum EmbeddedNetwork {
    Document(Field),
    File(Vec<u8>),
}

impl MetaData {
    pub fn parse(bytes: &[u8], warnings: &Warnings, allowance: &Allowance) -> Result<Self> {
        let bytes = allowance.unpack(bytes).map_err(|cause| super::error::Error(format!("{FILE} {cause}")))?;
        let mut meta = Self {
            instance_id: "nocloud".to_owned(),
            hostname: None,
            public_keys: Vec::new(),
            network: EmbeddedNetwork::File(Vec::new()),
            vendor_data: String::new(),
            all: Map::new(),
        };
        if let Some(node) = yaml::document::document(FILE, &encoding::text(FILE, &bytes)?, warnings)? {
            Field::new(node, warnings)
                .with_critical_keys(|path| path.starts_with("network"))
                .fields(|fields| meta.read(fields, allowance))?;
        }
        Ok(meta)
    }

    fn read(&mut self, fields: &mut Fields, allowance: &Allowance) -> yaml::Result<()> {
        // Meta-data only describes the machine, so unknown keys need no warning. Templates can use all of them.
        let entries = fields.rest();
        self.all = entries.iter().map(|(key, field)| (key.to_string(), field.node.to_json_as_written())).collect();
        let first = |keys: &[&str]| {
            let named = |key: &&str| {
                entries.iter().find(|(name, field)| name.replace('_', "-") == *key && !field.node.is_null())
            };
            keys.iter().find_map(named).map(|(_, field)| field.clone())
        };

        if let Some(id) = first(&["instance-id", "uuid"]) {
            self.instance_id = id.string()?;
        }
        self.hostname = first(&["local-hostname", "hostname"]);
        if let Some(keys) = first(&["public-keys", "public-keys-data"]) {
            self.public_keys = public_keys(&keys)?;
        }
        if let Some(vendor_data) = first(&["vendor-data"]) {
            self.vendor_data = vendor_data.string()?;
        }
        match first(&["network-config", "network", "network-interfaces"]) {
            // On a ConfigDrive this only points to another file, which has already been read.
            Some(pointer) if pointer.node.get("content_path").is_some() => {}
            Some(document) if document.is_map() => self.network = EmbeddedNetwork::Document(document),
            Some(file) => {
                let encoding = first(&["network.encoding"]).as_ref().map(Field::keyword).transpose()?;
                let bytes = file.bytes()?;
                let decoded = allowance.decode(&encoding.unwrap_or_default(), &bytes).unwrap_or(Ok(bytes));
                self.network = EmbeddedNetwork::File(decoded.map_err(|cause| file.error(cause))?);
            }
            None => {}
        }
        Ok(())
    }

    /// Returns the id that the platform's cloud controller gives the machine, or the one in the key `provider-id`.
    pub fn provider_id(&self, platform: Platform) -> Option<ProviderId> {
        let (given, id) = (self.all.get("provider-id").or(self.all.get("provider_id")), &self.instance_id);
        let text = match (given, platform) {
            (Some(given), _) => given.as_str()?.to_owned(),
            (_, Platform::Ec2) => format!("aws:///{}/{id}", self.all.get("placement")?["availability-zone"].as_str()?),
            (_, Platform::Hetzner) => format!("hcloud://{id}"),
            // Proxmox writes such a drive too, with an id that is no UUID.
            (_, Platform::OpenStack) if id.split('-').map(str::len).eq([8, 4, 4, 4, 12]) => {
                format!("openstack:///{id}")
            }
            _ => return None,
        };
        text.parse().ok()
    }

    /// Returns the variables for Jinja templates, under cloud-init's names.
    pub fn variables(&self, platform: Platform) -> Json {
        let mut meta_data = with_underscores(&self.all, 0);
        let fqdn = self.hostname.as_ref().and_then(|field| field.text().ok());
        meta_data["instance_id"] = json!(self.instance_id);
        let cloud_name = if platform == Platform::Ec2 { json!("aws") } else { json!(platform) };
        let keys: Vec<_> = self.public_keys.iter().map(SshKey::as_str).collect();
        let mut v1 = json!({
            "instance_id": self.instance_id, "platform": platform, "cloud_name": cloud_name, "cloud_id": cloud_name,
            "public_ssh_keys": keys, "distro": "debian", "variant": "debian", "distro_release": "trixie",
            "distro_version": "13", "machine": std::env::consts::ARCH,
        });
        if let Some(fqdn) = fqdn {
            v1["local_hostname"] = json!(fqdn.split('.').next());
            meta_data["local_hostname"] = json!(fqdn);
            if meta_data["hostname"].is_null() {
                meta_data["hostname"] = json!(fqdn);
            }
        }
        for key in ["region", "availability_zone"] {
            if let Some(value) = meta_data.get(key).or_else(|| meta_data["placement"].get(key)) {
                v1[key] = value.clone();
            }
        }
        for key in ["instance-id", "local-hostname", "cloud-name", "availability-zone"] {
            if let Some(value) = v1.get(key.replace('-', "_")) {
                v1[key] = value.clone();
            }
        }
        let mut variables = v1.clone();
        variables["v1"] = v1;
        variables["ds"] = json!({"meta_data": meta_data});
        variables
    }
}

/// Reads SSH keys from text with one key per line, or from any nesting of lists and maps of such text.
fn public_keys(field: &Field) -> yaml::Result<Vec<SshKey>> {
    let children = match field {
        _ if field.is_map() => field.entries()?.into_iter().map(|(_, child)| child).collect(),
        _ if field.is_list() => field.items(),
        _ => return SshKey::read_lines(field),
    };
    Ok(children.iter().map(public_keys).collect::<yaml::Result<Vec<_>>>()?.concat())
}

/// Adds aliases such as `local_hostname` for `local-hostname`, because Jinja reads `-` and `.` as operators.
fn with_underscores(entries: &Map<String, Json>, depth: usize) -> Json {
    let mut both = Map::new();
    for (key, value) in entries {
        let alias = key.replace(['-', '.', '/'], "_");
        let value = value.as_object().map_or_else(|| value.clone(), |inner| with_underscores(inner, depth + 1));
        // Deeply nested maps get only the alias, because two copies at every level would grow exponentially.
        if alias != *key && (depth < 2 || !value.is_object()) {
            both.insert(key.clone(), value.clone());
        }
        both.insert(alias, value);
    }
    Json::Object(both)
}

impl SeedFiles {
    /// Returns the meta-data as a JSON object, for a seed source that must read or extend it.
    pub fn meta_data_object(&self) -> Result<serde_json::Map<String, serde_json::Value>, Problem> {
        let warnings = Warnings::default();
        let meta = MetaData::parse(&self.meta_data, &warnings, &Allowance::default());
        Ok(meta.map_err(invalid(Code::MetaDataInvalid, &warnings))?.all)
    }
}

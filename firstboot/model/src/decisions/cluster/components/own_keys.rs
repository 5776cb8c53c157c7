//! Finds the user's settings that take the place of one of kimg's key files. A rotation would not reach those.

use std::{collections::BTreeMap, path::Path};

use serde_json::Value;

use crate::{formats::node::Components, values::key_name::KeyName};

const PKI: &str = "/etc/kubernetes/pki";

/// Each flag with the key that it names, and the file that follows a rotation.
const FLAGS: [(&str, KeyName, &str); 12] = [
    ("client-ca-file", KeyName::KubernetesCa, "ca.crt"),
    ("kubelet-certificate-authority", KeyName::KubernetesCa, "ca.crt"),
    ("root-ca-file", KeyName::KubernetesCa, "ca.crt"),
    ("cluster-signing-cert-file", KeyName::KubernetesCa, "ca.signing.crt"),
    ("cluster-signing-key-file", KeyName::KubernetesCa, "ca.key"),
    ("requestheader-client-ca-file", KeyName::FrontProxyCa, "front-proxy-ca.crt"),
    ("proxy-client-cert-file", KeyName::FrontProxyCa, "front-proxy-client.crt"),
    ("proxy-client-key-file", KeyName::FrontProxyCa, "front-proxy-client.key"),
    ("service-account-key-file", KeyName::ServiceAccountKey, "sa.pub"),
    ("service-account-signing-key-file", KeyName::ServiceAccountKey, "sa.key"),
    ("service-account-private-key-file", KeyName::ServiceAccountKey, "sa.key"),
    ("encryption-provider-config", KeyName::SecretsKey, "encryption.json"),
];

impl Components {
    /// Returns each key that cannot be rotated, with a setting that prevents it.
    pub fn overridden_keys(&self) -> BTreeMap<KeyName, String> {
        let is_own = |value: &str, file: &str| value.is_empty() || Path::new(value) == Path::new(PKI).join(file);
        let is_overridden = |flag, file| {
            self.of_control_plane().iter().any(|flags| {
                flags.get(flag).is_some_and(|value| !value.is_empty())
                    && !flags.list(flag).any(|value| is_own(value, file))
            })
        };
        let of_flags =
            FLAGS.into_iter().filter(|(flag, _, file)| is_overridden(flag, file)).map(|(flag, key, _)| (key, flag));
        let kubelet = Value::from(self.kubelet.clone());
        let of_kubelet =
            kubelet["authentication"]["x509"]["clientCAFile"].as_str().filter(|value| !is_own(value, "ca.crt"));
        let all = of_flags.chain(of_kubelet.map(|_| (KeyName::KubernetesCa, "clientCAFile")));
        all.map(|(key, setting)| (key, setting.to_owned())).collect()
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_a_file_in_place_of_kimgs_prevents_a_rotation() {
        let overridden = |flags: Value| {
            let components: Components = serde_json::from_value(json!({ "api-server": flags })).unwrap();
            Vec::from_iter(components.overridden_keys().into_keys())
        };
        assert_eq!(overridden(json!({ "service-account-key-file": ["/mine.pub", "/etc/kubernetes/pki/sa.pub"] })), []);
        assert_eq!(overridden(json!({ "kubelet-certificate-authority": "" })), []);
        let own =
            json!({ "client_ca_file": "/etc/kubernetes/files/both.crt", "encryption-provider-config": "/kms.yaml" });
        assert_eq!(overridden(own), [KeyName::KubernetesCa, KeyName::SecretsKey]);
    }
}

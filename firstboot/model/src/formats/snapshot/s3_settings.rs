//! `snapshots` in the cluster file, and the file with the login for S3.

use std::{collections::BTreeMap, fmt, path::PathBuf, str::FromStr};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use url::Url;

use super::schedule::Schedule;
use crate::values::{lifetime::Lifetime, secret::Secret};

/// The schedule of automatic etcd snapshots, and where they are sent.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Snapshots {
    every: Lifetime,
    /// How many snapshots each etcd node keeps on its disk. With 0, none is taken or deleted.
    keep: u16,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub s3: Option<S3Settings>,
}

impl Default for Snapshots {
    fn default() -> Self {
        let Schedule { every, keep } = Schedule::default();
        Self { every, keep, s3: None }
    }
}

impl Snapshots {
    pub fn is_default(&self) -> bool {
        *self == Self::default()
    }

    pub fn schedule(&self) -> Schedule {
        Schedule { every: self.every, keep: self.keep }
    }
}

/// An S3 store that gets an encrypted copy of each scheduled snapshot.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "kebab-case")]
pub struct S3Settings {
    /// The store's URL without the bucket, such as `https://s3.eu-west-1.amazonaws.com`.
    pub endpoint: S3Endpoint,
    pub bucket: String,
    #[serde(default = "default_region")]
    pub region: String,
    /// A folder in the bucket.
    #[serde(default)]
    pub prefix: String,
    /// Whether the bucket goes into the host name, and not into the path.
    #[serde(default)]
    pub virtual_host: bool,
    /// A file with `aws_access_key_id` and `aws_secret_access_key`.
    pub credentials: PathBuf,
    /// How many snapshots of each etcd node stay in the store. With 0, none is deleted.
    #[serde(default = "default_keep")]
    pub keep: u16,
}

fn default_region() -> String {
    "us-east-1".to_owned()
}

fn default_keep() -> u16 {
    28
}

impl S3Settings {
    /// Returns the prefix's folders. Slashes at its ends, and doubled ones, mean nothing.
    pub(super) fn folders(&self) -> impl Iterator<Item = &str> {
        self.prefix.trim().split('/').filter(|folder| !folder.is_empty())
    }

    /// Returns each wrong key with what is wrong.
    pub fn faults(&self) -> impl Iterator<Item = (&'static str, &'static str)> {
        let is_plain = |text: &str| {
            text.starts_with(|first: char| first.is_ascii_alphanumeric())
                && text.len() <= 255
                && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b".-_".contains(&byte))
        };
        let has_host_name = self.endpoint.0.domain().is_some();
        let checks = [
            (
                "bucket",
                is_plain(&self.bucket),
                "this is not a bucket's name; give only the name, and put folders into `prefix`",
            ),
            ("region", is_plain(&self.region), "this is not a region; write it as in \"eu-west-1\""),
            (
                "prefix",
                self.prefix.len() <= 500 && self.folders().all(is_plain),
                "kimg cannot use this prefix; start each folder with a letter or digit, and use only those, `.`, `-` and `_`",
            ),
            (
                "virtual-host",
                !self.virtual_host || has_host_name,
                "an IP address cannot have a bucket in front; remove this",
            ),
        ];
        checks.into_iter().filter(|(_, is_fine, _)| !is_fine).map(|(key, _, fault)| (key, fault))
    }
}

/// An `http` or `https` URL without a login or a query. Its path ends in a slash.
#[derive(Clone, Debug, PartialEq)]
pub struct S3Endpoint(pub(super) Url);

impl FromStr for S3Endpoint {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let text = text.trim().trim_end_matches('/');
        let scheme = if text.contains("://") { "" } else { "https://" };
        let is_bare =
            |url: &Url| url.username().is_empty() && url.password().or(url.query()).or(url.fragment()).is_none();
        let url = Url::parse(&format!("{scheme}{text}/")).ok().filter(|url| ["http", "https"].contains(&url.scheme()));
        url.filter(is_bare)
            .map(Self)
            .ok_or("this is not an S3 endpoint; write its URL with no login, as in \"https://s3.example.com\"")
    }
}

impl fmt::Display for S3Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.0.fmt(f)
    }
}

crate::serde_as_text!(S3Endpoint);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub struct S3Login {
    pub access_key: Secret,
    pub secret_key: Secret,
}

/// Reads AWS's credentials file, or the same names as shell variables. An error never quotes the text.
impl FromStr for S3Login {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let mut values = BTreeMap::<_, Vec<_>>::new();
        for (name, value) in text.split(['\r', '\n']).filter_map(|line| line.trim().split_once('=')) {
            let name = name.trim().to_ascii_lowercase();
            let value = value.split_whitespace().next().unwrap_or_default().trim_matches(['"', '\'']);
            values.entry(name.trim_start_matches("export ").trim().to_owned()).or_default().push(value);
        }
        if values.contains_key("aws_session_token") {
            return Err("it has a session token, which expires; give the nodes a key of their own".to_owned());
        }
        let only = |name: &str| match values.get(name).map(Vec::as_slice) {
            Some([value]) if !value.is_ascii() => {
                Err(format!("its `{name}` has a character that is not ASCII; copy it again"))
            }
            Some([value]) if !value.is_empty() => Ok(Secret::new(*value)),
            Some([_, _, ..]) => Err(format!("it has more than one `{name}`; keep only the profile for the snapshots")),
            _ => Err(format!("it has no line `{name} = VALUE`")),
        };
        Ok(Self { access_key: only("aws_access_key_id")?, secret_key: only("aws_secret_access_key")? })
    }
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};
    use serde_json::json;

    use super::*;

    #[test]
    fn a_login_is_read_as_aws_and_shells_write_it() {
        let clean = "aws_access_key_id=AKIA\naws_secret_access_key=a/b+c=".parse::<S3Login>().unwrap();
        assert_eq!(clean.secret_key.expose(), "a/b+c=");
        for text in [
            "[default]\r\n\r\naws_access_key_id = AKIA\r\n# aws_access_key_id = OLD\r\naws_secret_access_key = a/b+c= \r\n",
            "export AWS_SECRET_ACCESS_KEY='a/b+c='\nexport  AWS_ACCESS_KEY_ID=\"AKIA\" # of the nodes",
        ] {
            assert_eq!(text.parse(), Ok(clean.clone()), "{text}");
        }
        for (more, cause) in
            [("[other]\naws_access_key_id=hunter2", "more than one"), ("aws_session_token=hunter2", "expires")]
        {
            let error = format!("aws_access_key_id=A\naws_secret_access_key=B\n{more}").parse::<S3Login>().unwrap_err();
            assert!(error.contains(cause) && !error.contains("hunter2"), "{error}");
        }
    }

    #[test]
    fn an_endpoint_is_a_plain_url() {
        for text in ["s3.test", " HTTPS://S3.test/ ", "https://s3.test:443//"] {
            assert_eq!(text.parse::<S3Endpoint>().unwrap().to_string(), "https://s3.test/");
        }
        for text in ["", "s3://bucket", "https://me:word@s3.test", "https://s3.test?a"] {
            assert!(text.parse::<S3Endpoint>().is_err(), "{text}");
        }
    }

    #[test]
    fn without_s3_the_stored_form_is_that_of_the_schedule() {
        assert_eq!(json!(Snapshots::default()).to_string(), json!(Schedule::default()).to_string());
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn any_text_is_a_login_or_an_error(text in "(aws_access_key_id|aws_secret_access_key|export |[=\n'\"]|\\PC){0,12}") {
            prop_assert!(text.parse::<S3Login>().map_or(true, |login| text.contains(login.secret_key.expose())));
        }
    }
}

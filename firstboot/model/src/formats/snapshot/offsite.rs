//! A cluster's snapshots in an S3 store: their names, which of them stay, and the signed URLs that reach them.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use rusty_s3::{
    Bucket, Credentials, S3Action, UrlStyle,
    actions::{CreateMultipartUpload, ListObjectsV2},
};
use serde::{Deserialize, Serialize};
use url::Url;

use super::{
    s3_settings::{S3Endpoint, S3Login, S3Settings},
    schedule::{Schedule, SnapshotName},
};
use crate::values::{digest::Digest, name::Name};

/// How long a URL is valid. A request only has to begin in this time.
const VALIDITY: Duration = Duration::from_mins(15);
const EXTENSION: &str = ".age";
/// Each page has up to a thousand objects.
const MOST_PAGES: usize = 1000;

#[derive(Debug, thiserror::Error)]
pub enum S3Error {
    #[error("`snapshots.s3` has an unusable endpoint or bucket")]
    Bucket,
    #[error("the store's answer is not that of S3")]
    Answer,
}

/// What an etcd node knows of the store.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub struct Offsite {
    endpoint: S3Endpoint,
    bucket: String,
    region: String,
    virtual_host: bool,
    /// Named after the cluster's id too, so that two clusters with one name never delete each other's snapshots.
    folder: String,
    pub keep: u16,
    pub login: S3Login,
    /// The public key for age. Its private key is only in the cluster folder.
    pub recipient: String,
}

/// What brings the store up to date with a node. The deletions must wait until all uploads have succeeded.
#[derive(Debug, PartialEq)]
pub struct Transfers {
    /// The newest comes first.
    pub uploads: Vec<SnapshotName>,
    pub deletions: Vec<SnapshotName>,
}

/// Signs requests for the objects in a cluster's folder.
pub struct S3Requests {
    bucket: Bucket,
    credentials: Credentials,
    folder: String,
}

impl Offsite {
    pub fn new(settings: &S3Settings, login: S3Login, cluster: &Name, id: Digest, recipient: String) -> Self {
        let S3Settings { endpoint, bucket, region, virtual_host, keep, .. } = settings.clone();
        let prefix = String::from_iter(settings.folders().flat_map(|folder| [folder, "/"]));
        let folder = format!("{prefix}{cluster}-{}/", id.short());
        Self { endpoint, bucket, region, virtual_host, folder, keep, login, recipient }
    }

    /// Whether both put their objects into the same place, with the same login.
    pub fn is_same_store(&self, other: &Self) -> bool {
        *self == Self { recipient: self.recipient.clone(), ..other.clone() }
    }

    pub fn transfers(&self, on_node: &BTreeSet<SnapshotName>, in_store: &BTreeSet<SnapshotName>) -> Transfers {
        let (all, schedule) = (on_node | in_store, Schedule { keep: self.keep, ..Schedule::default() });
        let newest = on_node.last().filter(|_| self.keep > 0);
        let surplus = BTreeSet::from_iter(newest.into_iter().flat_map(|newest| schedule.surplus(&all, *newest)));
        Transfers {
            uploads: (&(on_node - in_store) - &surplus).into_iter().rev().collect(),
            deletions: Vec::from_iter(&surplus & in_store),
        }
    }

    pub fn requests(&self) -> Result<S3Requests, S3Error> {
        let style = if self.virtual_host { UrlStyle::VirtualHost } else { UrlStyle::Path };
        Ok(S3Requests {
            bucket: Bucket::new(self.endpoint.0.clone(), style, self.bucket.clone(), self.region.clone())
                .or(Err(S3Error::Bucket))?,
            credentials: Credentials::new(self.login.access_key.expose(), self.login.secret_key.expose()),
            folder: self.folder.clone(),
        })
    }
}

/// The name of an object in the bucket.
pub struct ObjectKey(String);

impl S3Requests {
    /// Returns the folder's URL, for messages.
    pub fn place(&self) -> String {
        format!("{}{}", self.bucket.base_url(), self.folder)
    }

    pub fn key_of(&self, node: &Name, snapshot: SnapshotName) -> ObjectKey {
        ObjectKey(format!("{}{node}/{snapshot}{EXTENSION}", self.folder))
    }

    /// Names an empty object with which a node tests its login.
    pub fn key_of_probe(&self, node: &Name) -> ObjectKey {
        ObjectKey(format!("{}{node}/probe", self.folder))
    }

    /// Lists the snapshots of one node or of all, each with its size. `get` returns the body at a URL.
    pub fn list<E: From<S3Error>>(
        &self,
        node: Option<&Name>,
        get: &dyn Fn(Url) -> Result<String, E>,
    ) -> Result<BTreeMap<(Name, SnapshotName), u64>, E> {
        let (mut action, mut all) = (self.bucket.list_objects_v2(Some(&self.credentials)), BTreeMap::new());
        action.with_prefix(node.map_or(self.folder.clone(), |node| format!("{}{node}/", self.folder)));
        let parse = |key: &str| {
            let (node, snapshot) = key.strip_prefix(&self.folder)?.strip_suffix(EXTENSION)?.split_once('/')?;
            Some((node.parse().ok()?, snapshot.parse().ok()?))
        };
        for _ in 0..MOST_PAGES {
            let page = ListObjectsV2::parse_response(&get(action.sign(VALIDITY))?).or(Err(S3Error::Answer))?;
            all.extend(page.contents.iter().filter_map(|object| Some((parse(&object.key)?, object.size?))));
            let Some(token) = page.next_continuation_token.filter(|token| !token.is_empty()) else { return Ok(all) };
            action.with_continuation_token(token);
        }
        Err(S3Error::Answer.into())
    }

    pub fn get(&self, key: &ObjectKey) -> Url {
        self.bucket.get_object(Some(&self.credentials), &key.0).sign(VALIDITY)
    }

    pub fn put(&self, key: &ObjectKey) -> Url {
        self.bucket.put_object(Some(&self.credentials), &key.0).sign(VALIDITY)
    }

    pub fn delete(&self, key: &ObjectKey) -> Url {
        self.bucket.delete_object(Some(&self.credentials), &key.0).sign(VALIDITY)
    }

    /// Begins an upload in parts. `post` returns the body of the answer to an empty POST.
    pub fn begin_upload<'a, E: From<S3Error>>(
        &'a self,
        key: &'a ObjectKey,
        post: impl FnOnce(Url) -> Result<String, E>,
    ) -> Result<Upload<'a>, E> {
        let answer = post(self.bucket.create_multipart_upload(Some(&self.credentials), &key.0).sign(VALIDITY))?;
        let id = CreateMultipartUpload::parse_response(&answer).or(Err(S3Error::Answer))?.upload_id().to_owned();
        Ok(Upload { requests: self, key: &key.0, id, part_tags: Vec::new() })
    }
}

pub struct Upload<'a> {
    requests: &'a S3Requests,
    key: &'a str,
    id: String,
    /// The `ETag` of each part so far.
    pub part_tags: Vec<String>,
}

impl Upload<'_> {
    pub fn put_next_part(&self) -> Url {
        let (S3Requests { bucket, credentials, .. }, number) = (self.requests, self.part_tags.len() + 1);
        bucket.upload_part(Some(credentials), self.key, number.try_into().unwrap_or(u16::MAX), &self.id).sign(VALIDITY)
    }

    /// Returns the URL and the body of the POST that joins the parts.
    pub fn complete(&self) -> (Url, String) {
        let (S3Requests { bucket, credentials, .. }, tags) = (self.requests, self.part_tags.iter().map(String::as_str));
        let action = bucket.complete_multipart_upload(Some(credentials), self.key, &self.id, tags);
        (action.sign(VALIDITY), action.body())
    }

    pub fn abort(&self) -> Url {
        let S3Requests { bucket, credentials, .. } = self.requests;
        bucket.abort_multipart_upload(Some(credentials), self.key, &self.id).sign(VALIDITY)
    }
}

/// Describes a refusal by its status and S3's error code. The rest of the body may quote the signed request.
pub fn s3_refusal(status: u16, body: &str) -> String {
    let code = body.split_once("<Code>").and_then(|(_, rest)| rest.split_once("</Code>")).map_or("", |(code, _)| code);
    let code = String::from_iter(code.chars().filter(char::is_ascii_alphanumeric).take(60));
    format!("the store answered {status} {code}").trim_end().to_owned()
}

#[cfg(test)]
mod tests {
    use proptest::{collection::btree_set, prelude::*, test_runner::RngSeed};
    use serde_json::json;
    use time::OffsetDateTime;

    use super::*;
    use crate::values::etcd_ids::ClusterId;

    fn offsite(keep: u16) -> Offsite {
        let settings =
            json!({ "endpoint": "s3.test", "bucket": "b", "prefix": "/a//", "credentials": "", "keep": keep });
        let login = "aws_access_key_id=A\naws_secret_access_key=hunter2".parse().unwrap();
        Offsite::new(
            &serde_json::from_value(settings).unwrap(),
            login,
            &"c".parse().unwrap(),
            Digest([0; 32]),
            String::new(),
        )
    }

    /// Ten hours in a row belong to one etcd cluster.
    fn snapshot(hour: u8) -> SnapshotName {
        SnapshotName {
            taken: OffsetDateTime::UNIX_EPOCH + time::Duration::hours(hour.into()),
            cluster: ClusterId((hour / 10).into()),
        }
    }

    #[test]
    fn a_listing_follows_its_pages_and_ignores_other_objects() {
        let page = |key: &str, next: &str| {
            format!(
                r#"<ListBucketResult xmlns="http://s3.amazonaws.com/doc/2006-03-01/"><Contents><Key>a/c-000000000000/{key}</Key>
                <Size>7</Size></Contents>{next}</ListBucketResult>"#
            )
        };
        let get = |url: Url| {
            assert!(url.as_str().starts_with("https://s3.test/b/?") && !url.as_str().contains("hunter2"), "{url}");
            Ok::<_, S3Error>(match url.as_str().contains("continuation-token=more") {
                false => page("e1/probe", "<NextContinuationToken>more</NextContinuationToken>"),
                true => page(&format!("e1/{}.age", snapshot(1)), ""),
            })
        };
        let listed = offsite(1).requests().unwrap().list(None, &get).unwrap();
        assert_eq!(listed, [(("e1".parse().unwrap(), snapshot(1)), 7)].into());
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn retention_keeps_the_newest_and_the_last_of_each_etcd_cluster(
            on_node in btree_set(0..40_u8, 0..6), in_store in btree_set(0..40_u8, 0..20), keep in 0..5_u16,
        ) {
            let [on_node, in_store] = [on_node, in_store].map(|hours| BTreeSet::from_iter(hours.into_iter().map(snapshot)));
            let Transfers { uploads, deletions } = offsite(keep).transfers(&on_node, &in_store);
            let after = &(&in_store | &uploads.into_iter().collect()) - &deletions.into_iter().collect();
            let all = &on_node | &in_store;
            let last_of_each = BTreeMap::from_iter(all.iter().map(|it| (it.cluster, it)));
            prop_assert!(last_of_each.into_values().chain(all.iter().rev().take(keep.into())).all(|it| after.contains(it)));
            prop_assert!(keep > 0 || after == all);
            prop_assert!(keep == 0 || all.last() != on_node.last() || after.len() <= usize::from(keep) + 3);
            prop_assert_eq!(offsite(keep).transfers(&on_node, &after), Transfers { uploads: vec![], deletions: vec![] });
        }
    }
}

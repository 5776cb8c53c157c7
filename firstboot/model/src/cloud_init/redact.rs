//! Removes secrets from logs: those in the seed, and anything that looks like a key, a token or a URL's password.

use base64::prelude::*;
use serde_json::Value;
use url::Url;

use super::seed::{Seed, cloud_config::Password};
use crate::formats::node::NodeConfig;

const HIDDEN: &str = "<hidden>";
/// The shortest line of a private file that is hidden. Shorter lines, such as `kind: Config`, are common in logs.
const SHORTEST_SECRET_LINE: usize = 16;
/// The same for a value of a Kubernetes Secret. Shorter ones, such as `admin`, are words that logs need.
const SHORTEST_PASSWORD: usize = 8;

#[derive(Default)]
pub struct Redactor {
    known: Vec<String>,
}

impl Redactor {
    pub fn for_seed(seed: &Seed) -> Self {
        let private = seed.config.write_files.iter().filter(|file| file.mode & 0o004 == 0);
        let mut texts: Vec<_> = private.map(|file| String::from_utf8_lossy(&file.content).into_owned()).collect();
        // The cluster's settings and the components' flags stay visible, because they are needed for debugging.
        let config = seed
            .kimg
            .as_ref()
            .map(|config| (&config.credential, &config.etcd_ca, &config.control_plane, &config.files));
        collect_text(&serde_json::to_value(config).unwrap_or_default(), &mut texts);
        let proxy = seed.kimg.as_ref().and_then(|config| config.proxy.as_ref());
        let urls = proxy.into_iter().flat_map(|proxy| proxy.http.iter().chain(&proxy.https)).map(|url| url.expose());
        texts.extend(urls.filter(|url| url.contains('@')).map(str::to_owned));
        let of_secrets = seed.kimg.iter().flat_map(secret_values).collect::<Vec<_>>();
        let lines = texts.iter().flat_map(|text| text.lines()).map(str::trim);
        let lines = lines.filter(|line| line.len() >= SHORTEST_SECRET_LINE && !line.starts_with("-----"));

        let lines =
            lines.chain(of_secrets.iter().flat_map(|text| text.lines()).filter(|line| line.len() >= SHORTEST_PASSWORD));
        let passwords = seed.config.accounts.users.iter().filter_map(|user| user.password.as_ref());
        let passwords = passwords.map(|(Password::Plain(text) | Password::Hashed(text))| text.expose());
        Self { known: lines.chain(passwords).filter(|text| !text.is_empty()).map(str::to_owned).collect() }
    }

    /// Returns `text` with every secret replaced by `<hidden>`.
    pub fn clean(&self, text: &str) -> String {
        let text = self
            .known
            .iter()
            .fold(without_quoted_secrets(&without_private_keys(text)), |text, secret| text.replace(secret, HIDDEN));
        let is_separator = |c: char| c.is_whitespace() || "\"',()[]{}".contains(c);
        let clean_piece = |piece: &str| {
            let word = piece.trim_end_matches(is_separator);
            clean_word(word) + &piece[word.len()..]
        };
        text.split_inclusive(is_separator).map(clean_piece).collect()
    }

    /// Like [`Self::clean`], for one entry of a log. The entry may be a line from the middle of a private key.
    pub fn clean_entry(&self, text: &str) -> String {
        let line = text.trim().as_bytes();
        let is_base64 = line.len() >= SHORTEST_SECRET_LINE
            && line.iter().all(|byte| byte.is_ascii_alphanumeric() || b"+/=".contains(byte))
            && line.iter().any(u8::is_ascii_uppercase);
        if is_base64 { HIDDEN.to_owned() } else { self.clean(text) }
    }

    /// Returns a redactor that knows the secrets of both.
    pub fn and(mut self, other: Self) -> Self {
        self.known.extend(other.known);
        self
    }
}

/// Returns the values of the cluster file's Secrets, each as base64 and as text, and the passwords for proxy and S3.
fn secret_values(config: &NodeConfig) -> Vec<String> {
    let mut values = Vec::new();
    for secret in config.objects().unwrap_or_default().iter().filter(|object| object["kind"] == "Secret") {
        collect_text(&secret["data"], &mut values);
    }
    let decoded = values.iter().filter_map(|value| String::from_utf8(BASE64_STANDARD.decode(value).ok()?).ok());
    let urls = config.proxy.iter().flat_map(|proxy| proxy.http.iter().chain(&proxy.https));
    let passwords = urls.filter_map(|url| Some(Url::parse(url.expose()).ok()?.password()?.to_owned()));
    let of_s3 = config.offsite.iter().map(|offsite| offsite.login.secret_key.expose().to_owned());
    [decoded.chain(passwords).chain(of_s3).collect(), values].concat()
}

fn collect_text(value: &Value, texts: &mut Vec<String>) {
    match value {
        Value::String(text) => texts.push(text.clone()),
        Value::Array(items) => items.iter().for_each(|item| collect_text(item, texts)),
        Value::Object(entries) => entries.values().for_each(|item| collect_text(item, texts)),
        _ => {}
    }
}

/// Hides PEM private keys. If a block has no end marker, the rest of the text is hidden.
fn without_private_keys(text: &str) -> String {
    const MARK: &str = "PRIVATE KEY-----";
    let mut pieces = text.split(MARK).peekable();
    let mut kept = String::new();
    while let Some(piece) = pieces.next() {
        let is_inside =
            kept.ends_with(MARK) && kept.rsplit_once("-----BEGIN ").is_some_and(|(_, label)| label.len() < 40);
        // A log whose start was cut off may contain only the end of a block.
        let ends_block =
            pieces.peek().is_some() && piece.rsplit_once("-----END ").is_some_and(|(_, label)| label.len() < 20);
        if is_inside || ends_block {
            kept += HIDDEN;
        } else {
            kept += piece;
            kept += if pieces.peek().is_some() { MARK } else { "" };
        }
    }
    kept
}

fn names_secret(name: &str) -> bool {
    let ends_with = |end: &&str| {
        name.len().checked_sub(end.len()).and_then(|at| name.get(at..)).is_some_and(|it| it.eq_ignore_ascii_case(end))
    };
    ["token", "password", "secret", "certificate-key", "signature", "sig", "credential"].iter().any(ends_with)
}

/// Hides the values in `password="..."` and `"password": "..."`, as Go programs log them.
fn without_quoted_secrets(text: &str) -> String {
    let (mut kept, mut rest) = (String::new(), text);
    while let Some((before, after)) = rest.split_once('"') {
        kept += before;
        let name =
            kept.trim_end_matches(['\\', ' ']).strip_suffix(['=', ':']).map(|it| it.trim_end_matches(['"', '\\']));
        let is_secret = name.is_some_and(names_secret);
        kept.push('"');
        rest = after;
        if is_secret {
            kept += HIDDEN;
            rest = &after[after.find(['"', '\n']).unwrap_or(after.len())..];
        }
    }
    kept + rest
}

fn clean_word(word: &str) -> String {
    if let Some((start, _)) =
        word.split_once(';').filter(|_| ["ds=", ";s=", ";seedfrom="].iter().any(|key| word.contains(key)))
    {
        return format!("{start};{HIDDEN}");
    }
    if let Some((place, query)) = word.split_once('?').filter(|(place, _)| place.contains('/')) {
        let parameters = Vec::from_iter(
            query.split('&').map(|it| if it.contains('?') { HIDDEN.to_owned() } else { clean_word(it) }),
        );
        return format!("{}?{}", clean_word(place), parameters.join("&"));
    }
    if let Some((scheme, (_, host))) = word
        .split_once("://")
        .and_then(|(scheme, rest)| Some((scheme, rest.rsplit_once('@').filter(|(login, _)| !login.contains('/'))?)))
    {
        return format!("{scheme}://{HIDDEN}@{host}");
    }
    let (name, value) = word.split_once('=').unwrap_or(("", word));
    if !value.is_empty() && (names_secret(name) || is_token(value)) {
        return format!("{}{HIDDEN}", &word[..word.len() - value.len()]);
    }
    word.to_owned()
}

/// Whether the word looks like a JSON web token or a kubeadm bootstrap token.
fn is_token(word: &str) -> bool {
    let is_part = |part: &str, length| {
        part.len() == length && part.bytes().all(|byte| byte.is_ascii_lowercase() || byte.is_ascii_digit())
    };
    word.starts_with("eyJ") && word.contains('.')
        || word.split_once('.').is_some_and(|(id, secret)| is_part(id, 6) && is_part(secret, 16))
}

#[cfg(test)]
mod tests {

    use super::*;
    use crate::cloud_init::seed::SeedFiles;

    #[test]
    fn secrets_go_and_the_rest_stays() {
        let user_data = "#cloud-config\npassword: hunter2\nwrite_files: [{path: /etc/x, permissions: '0600', content: a-long-line-of-a-private-file}]";
        let redactor = Redactor::for_seed(
            &Seed::parse(&SeedFiles { user_data: user_data.into(), ..SeedFiles::default() }).unwrap(),
        );
        for (text, expected) in [
            ("tried hunter2, a-long-line-of-a-private-file", "tried <hidden>, <hidden>"),
            ("via \"http://me:p@ss@proxy:3128\" ok", "via \"http://<hidden>@proxy:3128\" ok"),
            (
                "join abcdef.0123456789abcdef --token=x Bearer eyJhbGci.e30.sig\n",
                "join <hidden> --token=<hidden> Bearer <hidden>\n",
            ),
            ("ro ds=nocloud;s=https://h/?sig=1 quiet", "ro ds=nocloud;<hidden> quiet"),
            (
                "a\n-----BEGIN EC PRIVATE KEY-----\nMII\n-----END EC PRIVATE KEY-----\nb",
                "a\n-----BEGIN EC PRIVATE KEY-----<hidden>\nb",
            ),
            (
                r#"err="no" Password="a b" {"token": "c"} \"token\":\"d\" "token""#,
                r#"err="no" Password="<hidden>" {"token": "<hidden>"} \"token\":\"<hidden>" "token""#,
            ),
            ("https://h/blob?a=1&X-Amz-Signature=f00&b=2", "https://h/blob?a=1&X-Amz-Signature=<hidden>&b=2"),
            ("MII\n-----END PRIVATE KEY-----\nb", "<hidden>\nb"),
            ("pull https://reg/app@sha256:1 --token-file=/x", "pull https://reg/app@sha256:1 --token-file=/x"),
        ] {
            assert_eq!(redactor.clean(text), expected);
        }
    }
}

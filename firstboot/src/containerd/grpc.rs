//! gRPC calls with one request, which are all that kimg needs of containerd.

use std::{path::Path, time::Duration};

use anyhow::{Context, Result, anyhow};
use prost::Message;
use reqwest::blocking::Client;

use crate::{state::paths::CONTAINERD_SOCKET, system::http};

pub const CONTENT_TYPE: &str = "application/grpc";
const FRAME_HEAD: usize = 5;

/// The reasons for a failed call that matter to kimg or containerd, with gRPC's numbers.
#[derive(Clone, Copy, Debug, PartialEq, thiserror::Error)]
pub enum Status {
    #[error("failed")]
    Unknown = 2,
    #[error("not found")]
    NotFound = 5,
    #[error("already exists")]
    AlreadyExists = 6,
    #[error("no room")]
    ResourceExhausted = 8,
    #[error("not implemented")]
    Unimplemented = 12,
}

#[derive(Clone)]
pub struct Containerd {
    client: Client,
    timeout: Duration,
}

impl Containerd {
    pub fn connect() -> Result<Self> {
        Self::connect_to(Path::new(CONTAINERD_SOCKET))
    }

    pub(super) fn connect_to(socket: &Path) -> Result<Self> {
        let builder = http::builder().unix_socket(socket).http2_prior_knowledge();
        Ok(Self { client: builder.timeout(None).build()?, timeout: Duration::from_secs(120) })
    }

    /// Returns a client for calls that copy whole layers.
    pub(super) fn patient(&self) -> Self {
        Self { timeout: Duration::from_hours(1), ..self.clone() }
    }

    pub(super) fn call<R: Message + Default>(&self, method: &str, request: &impl Message) -> Result<R> {
        self.try_call(method, request)?
            .with_context(|| format!("containerd refused {method}: not found, or already exists"))
    }

    /// Returns `None` if the object to read is missing, or the object to create already exists.
    pub(super) fn try_call<R: Message + Default>(&self, method: &str, request: &impl Message) -> Result<Option<R>> {
        let frame = framed(&request.encode_to_vec())?;
        let request = self.client.post(format!("http://localhost/{method}")).timeout(self.timeout);
        let request = request.header("content-type", CONTENT_TYPE);
        let request = request.header("te", "trailers").header("containerd-namespace", "k8s.io");
        let response = request.body(frame).send().context("cannot reach containerd")?;
        // A call that fails before its first message has its status among the headers.
        let header = |name| response.headers().get(name).and_then(|value| value.to_str().ok());
        match header("grpc-status").map(str::parse::<u16>).transpose()? {
            None => {}
            Some(code) if code == Status::NotFound as u16 || code == Status::AlreadyExists as u16 => return Ok(None),
            Some(code) => {
                let refusal = anyhow!("containerd refused {method}: {}", header("grpc-message").unwrap_or_default());
                let is_full = code == Status::ResourceExhausted as u16;
                return Err(if is_full { refusal.context(Status::ResourceExhausted) } else { refusal });
            }
        }
        let body = response.bytes()?;
        let first = first_message(&body).with_context(|| format!("containerd gave no answer to {method}"))?;
        // A long list comes in several messages, and merging them joins their entries.
        let (mut response, mut rest) = (R::decode(first)?, &body[FRAME_HEAD + first.len()..]);
        while let Some(message) = first_message(rest) {
            response.merge(message)?;
            rest = &rest[FRAME_HEAD + message.len()..];
        }
        Ok(Some(response))
    }
}

/// Returns a gRPC body with one message. Each message follows a compression flag and a length.
pub fn framed(message: &[u8]) -> Result<Vec<u8>> {
    Ok([&[0][..], &u32::try_from(message.len())?.to_be_bytes(), message].concat())
}

/// Returns the first message of a gRPC body.
pub fn first_message(body: &[u8]) -> Option<&[u8]> {
    let ([_compressed, length @ ..], rest) = body.split_first_chunk::<FRAME_HEAD>()?;
    rest.get(..usize::try_from(u32::from_be_bytes(*length)).ok()?)
}

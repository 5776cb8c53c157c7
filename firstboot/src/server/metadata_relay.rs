//! Passes the requests of cloud controllers and storage drivers on to the metadata service, except those for the seed.

use std::{convert::Infallible, net::IpAddr, sync::Arc, time::Duration};

use anyhow::{Context, Result};
use http_body_util::Full;
use hyper::{
    Request, Response, StatusCode,
    body::{Bytes, Incoming},
    server::conn::http1,
    service::service_fn,
};
use hyper_util::rt::TokioIo;
use kimg_model::{
    cloud_init::seed::Platform,
    decisions::metadata_access::{self, Answer, NAMESPACE},
    formats::node::NodeConfig,
    values::ports,
};
use tokio::{
    net::TcpListener,
    time::{sleep, timeout},
};

use super::connections::Connections;
use crate::{
    network_policy::sandboxes,
    source,
    system::{machine::Machine, network::local_interfaces, supervisor::Supervisor, task::Task},
};

const TIMEOUT: Duration = Duration::from_secs(30);
const LONGEST_CONNECTION: Duration = Duration::from_mins(5);
/// The starts of the names of the headers that are passed on, both ways.
const HEADERS: [&str; 5] = ["accept", "content-type", "metadata", "x-aws-ec2-metadata-", "x-google-metadata-"];

struct Relay {
    platform: Platform,
    base_url: String,
    client: reqwest::Client,
}

pub fn start(config: &NodeConfig, supervisor: &Supervisor) {
    let Some((platform, base_url)) = source::relayed_service(config, &supervisor.machine) else { return };
    supervisor.spawn(Task::MetadataRelay, move |Supervisor { machine, progress, .. }| {
        let (runtime, listener, client) = progress.retry(Task::MetadataRelay, || {
            let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
            let listener = runtime.block_on(TcpListener::bind(("0.0.0.0", ports::METADATA_RELAY)));
            let listener = listener.with_context(|| format!("cannot listen on port {}", ports::METADATA_RELAY))?;
            let client = reqwest::Client::builder().no_proxy().tls_certs_only([]).timeout(TIMEOUT);
            Ok((runtime, listener, client.redirect(reqwest::redirect::Policy::none()).build()?))
        });
        runtime.block_on(Arc::new(Relay { platform, base_url, client }).accept(listener, machine));
    });
}

/// Whether the address is the node's own, or that of a pod in [`NAMESPACE`] on the built-in pod network.
fn may_ask(machine: &Machine, source: IpAddr) -> Result<bool> {
    Ok(local_interfaces()?.iter().any(|own| own.address.addr() == source)
        || sandboxes::at(machine, source).is_some_and(|pod| pod.namespace.as_str() == NAMESPACE))
}

impl Relay {
    async fn accept(self: Arc<Self>, listener: TcpListener, machine: &Machine) {
        let connections = Connections::default();
        loop {
            let Ok((stream, source)) = listener.accept().await else {
                sleep(Duration::from_millis(100)).await;
                continue;
            };
            if !may_ask(machine, source.ip()).unwrap_or(false) {
                continue;
            }
            let (relay, mut place) = (self.clone(), connections.add(source.ip()));
            tokio::spawn(async move {
                let service = service_fn(|request| async { Ok::<_, Infallible>(relay.answer(request).await) });
                let connection = http1::Builder::new().serve_connection(TokioIo::new(stream), service);
                place.run(timeout(LONGEST_CONNECTION, connection)).await;
            });
        }
    }

    async fn answer(&self, request: Request<Incoming>) -> Response<Full<Bytes>> {
        let refusal = |status, why: &'static str| {
            let mut response = Response::new(Full::from(why));
            *response.status_mut() = status;
            response
        };
        // A proxy on the host's network, such as the API server's, must not lend its address to its clients.
        let is_direct = !["x-forwarded-for", "forwarded"].iter().any(|name| request.headers().contains_key(*name));
        match metadata_access::check(
            self.platform,
            request.method().as_str(),
            request.uri().path_and_query().map_or("", |it| it.as_str()),
        )
        .filter(|_| is_direct)
        {
            Some(answer) => (self.forward(request, answer).await).unwrap_or_else(|| {
                refusal(StatusCode::BAD_GATEWAY, "kimg: the metadata service gave no usable answer\n")
            }),
            None => refusal(StatusCode::FORBIDDEN, "kimg: pods may ask only for the machine's identity and role\n"),
        }
    }

    async fn forward(&self, request: Request<Incoming>, answer: Answer) -> Option<Response<Full<Bytes>>> {
        let passed = |headers: &hyper::HeaderMap| {
            let is_passed =
                |name: &str| name != "accept-encoding" && HEADERS.iter().any(|start| name.starts_with(start));
            headers
                .iter()
                .filter(|(name, _)| is_passed(name.as_str()))
                .map(|(name, it)| (name.clone(), it.clone()))
                .collect()
        };
        let url = format!("{}{}", self.base_url.trim_end_matches('/'), request.uri().path_and_query()?);
        let reply =
            self.client.request(request.method().clone(), url).headers(passed(request.headers())).send().await.ok()?;
        let (status, headers, mut body) = (reply.status(), passed(reply.headers()), reply.bytes().await.ok()?);
        if answer == Answer::Filtered {
            body = metadata_access::without_secrets(&body)?.into();
        }
        let mut response = Response::new(Full::new(body));
        (*response.status_mut(), *response.headers_mut()) = (status, headers);
        Some(response)
    }
}

//! The agent's port. Nobody gets past TLS without a credential from the cluster's own folder.

use std::{convert::Infallible, net::SocketAddr, sync::Arc, thread, time::Duration};

use anyhow::{Context, Result};
use http_body_util::{BodyExt, Full, Limited};
use hyper::{
    Request, Response,
    body::{Bytes, Incoming},
    server::conn::http1,
    service::service_fn,
};
use hyper_util::rt::TokioIo;
use kimg_model::{node::NodeConfig, pki::Grant, ports};
use rustls::{
    RootCertStore, ServerConfig,
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
    server::WebPkiClientVerifier,
};
use tokio::{
    net::{TcpListener, TcpStream},
    time::{sleep, timeout},
};
use tokio_rustls::TlsAcceptor;

use super::routes::{Caller, Routes};

const LARGEST_REQUEST: usize = 1 << 20;
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(15);
const CONNECTION_TIMEOUT: Duration = Duration::from_secs(600);
const MOST_REQUESTS_AT_ONCE: usize = 32;

pub fn start(config: &NodeConfig, routes: Arc<Routes>) -> Result<()> {
    let acceptor = TlsAcceptor::from(Arc::new(tls_config(config)?));
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .max_blocking_threads(MOST_REQUESTS_AT_ONCE)
        .build()?;
    let listener = runtime.block_on(TcpListener::bind(("0.0.0.0", ports::AGENT)));
    let listener = listener.with_context(|| format!("cannot listen on port {}", ports::AGENT))?;
    thread::spawn(move || {
        runtime.block_on(async {
            loop {
                match listener.accept().await {
                    Ok((stream, source)) => {
                        drop(tokio::spawn(timeout(
                            CONNECTION_TIMEOUT,
                            serve(acceptor.clone(), stream, source, routes.clone()),
                        )));
                    }
                    // Out of file descriptors, most likely. Timeouts will free some.
                    Err(_) => sleep(Duration::from_millis(100)).await,
                }
            }
        })
    });
    Ok(())
}

fn tls_config(config: &NodeConfig) -> Result<ServerConfig> {
    let mut roots = RootCertStore::empty();
    roots.add(CertificateDer::from_pem_slice(config.operator_ca.as_bytes())?)?;
    let certificate = CertificateDer::from_pem_slice(config.credential.certificate.as_bytes())?;
    let key = PrivateKeyDer::from_pem_slice(config.credential.key.expose().as_bytes())
        .ok()
        .context("the seed's key is unreadable")?;
    let provider = Arc::new(kimg_model::pki::tls_provider());
    let verifier = WebPkiClientVerifier::builder_with_provider(Arc::new(roots), provider.clone()).build()?;
    let builder = ServerConfig::builder_with_provider(provider).with_safe_default_protocol_versions()?;
    Ok(builder.with_client_cert_verifier(verifier).with_single_cert(vec![certificate], key)?)
}

async fn serve(acceptor: TlsAcceptor, stream: TcpStream, source: SocketAddr, routes: Arc<Routes>) -> Option<()> {
    stream.set_nodelay(true).ok()?;
    let stream = timeout(HANDSHAKE_TIMEOUT, acceptor.accept(stream)).await.ok()?.ok()?;
    let grant = Grant::from_der(stream.get_ref().1.peer_certificates()?.first()?)?;
    let caller = Arc::new(Caller { grant, source: source.ip() });
    let service = service_fn(|request| answer(request, caller.clone(), routes.clone()));
    http1::Builder::new().serve_connection(TokioIo::new(stream), service).await.ok()
}

async fn answer(
    request: Request<Incoming>,
    caller: Arc<Caller>,
    routes: Arc<Routes>,
) -> Result<Response<Full<Bytes>>, Infallible> {
    let (head, body) = request.into_parts();
    // A body that is too large or cut short counts as none, which every route that needs one refuses.
    let body = Limited::new(body, LARGEST_REQUEST).collect().await.map(|body| body.to_bytes()).unwrap_or_default();
    let answer =
        tokio::task::spawn_blocking(move || routes.answer(&caller, &head.method, head.uri.path(), &body)).await;
    let (status, json) = answer.unwrap_or((hyper::StatusCode::INTERNAL_SERVER_ERROR, serde_json::Value::Null));
    let mut response = Response::new(Full::from(json.to_string()));
    *response.status_mut() = status;
    response.headers_mut().insert("content-type", hyper::header::HeaderValue::from_static("application/json"));
    Ok(response)
}

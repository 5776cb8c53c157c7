//! Listens on the agent's port. The TLS handshake requires a credential that was issued from the cluster's folder.

use std::{
    convert::Infallible,
    io,
    net::{Ipv4Addr, SocketAddr},
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use anyhow::{Context, Result, anyhow, ensure};
use hyper::{Request, Response, StatusCode, body::Incoming, server::conn::http1, service::service_fn};
use hyper_util::rt::TokioIo;
use kimg_model::{
    api::routes::{Route, authorise},
    formats::pki::Grant,
    values::{
        credential_role::CredentialRole,
        ports,
        problem::{Code, Problem},
    },
};
use serde_json::json;
use tokio::{
    net::{TcpListener, TcpSocket, TcpStream},
    sync::Semaphore,
    task::spawn_blocking,
    time::{sleep, timeout},
};

use super::{
    audit::Audit,
    body::{self, Arriving, Outgoing},
    connections::{Connections, Place},
    handshakes::Handshakes,
    routes::Answer,
};
use crate::{
    admission::Caller,
    agent::Agent,
    system::{network, task::Task},
};

const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(15);
/// With the default of 128, a burst of workers would make the kernel drop the operator's connection.
const BACKLOG: u32 = 4096;
/// The limit applies to each kind of caller separately.
const MAX_CONCURRENT_REQUESTS: usize = 16;

/// The kind of a caller. Each kind has its own threads, so that workers cannot delay the operator or etcd's peers.
#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Operator,
    /// A delegate whose role changes nothing.
    Reader,
    Server,
    Worker,
}

struct Limits {
    connection: Duration,
    /// The timeout for reading a body that is not streamed, and again for getting a free thread.
    time_limit: Duration,
    body: usize,
}

impl Kind {
    fn of(grant: &Grant) -> Self {
        match grant.holder.role() {
            Some(CredentialRole::Operator) => Self::Operator,
            Some(_) => Self::Reader,
            _ if grant.roles.is_server() => Self::Server,
            _ => Self::Worker,
        }
    }

    fn limits(self) -> Limits {
        match self {
            // The operator transfers gigabytes, perhaps over a slow link.
            Self::Operator => {
                Limits { connection: Duration::from_hours(12), time_limit: Duration::from_mins(5), body: 4 << 20 }
            }
            Self::Reader => {
                Limits { connection: Duration::from_hours(12), time_limit: Duration::from_secs(20), body: 256 << 10 }
            }
            _ => Limits { connection: Duration::from_mins(10), time_limit: Duration::from_secs(20), body: 64 << 10 },
        }
    }
}

struct Server {
    handshakes: Handshakes,
    agent: Arc<Agent>,
    threads: [Arc<Semaphore>; 4],
    /// Requests for a policy have threads of their own, because they come in bursts and may wait for the API.
    policy_threads: [Arc<Semaphore>; 4],
    serves_all_routes: AtomicBool,
    audit: Audit,
}

/// Which of the agent's two ports a connection came to.
#[derive(Clone, Copy, PartialEq)]
enum Door {
    NodeApi,
    Metrics,
}

/// The open port. It serves only the status at first, so that a seed of another cluster cannot change this disk.
pub struct Port(Arc<Server>);

impl Port {
    pub fn serve_all_routes(self) {
        self.0.serves_all_routes.store(true, Ordering::Relaxed);
    }
}

pub fn start(agent: Arc<Agent>, address: Ipv4Addr) -> Result<Port> {
    let handshakes = Handshakes::new(&agent)?;
    let [threads, policy_threads] =
        [(); 2].map(|()| [(); 4].map(|()| Arc::new(Semaphore::new(MAX_CONCURRENT_REQUESTS))));
    let (serves_all_routes, audit) = (AtomicBool::new(false), Audit::default());
    let server = Arc::new(Server { handshakes, agent, threads, policy_threads, serves_all_routes, audit });
    let (port, runtime) = (Port(server.clone()), tokio::runtime::Builder::new_current_thread().enable_all().build()?);
    let listener = runtime.block_on(listen(address, ports::AGENT))?;
    runtime.spawn(server.clone().open_metrics_port(address));
    port.0.agent.supervisor.spawn(Task::NodeApi, move |_| runtime.block_on(server.accept(listener, Door::NodeApi)));
    Ok(port)
}

async fn listen(address: Ipv4Addr, port: u16) -> Result<TcpListener> {
    let socket = TcpSocket::new_v4()?;
    socket.set_reuseaddr(true)?;
    network::probe_while_idle(&socket)?;
    socket
        .bind((address, port).into())
        .and_then(|()| socket.listen(BACKLOG))
        .with_context(|| format!("cannot listen on port {port}"))
}

impl Server {
    /// The node works without this port, so it does not wait for another program to give it up.
    async fn open_metrics_port(self: Arc<Self>, address: Ipv4Addr) {
        loop {
            let outcome = listen(address, ports::METRICS).await;
            self.agent.supervisor.progress.check_as_warning(Task::MetricsPort, &outcome);
            match outcome {
                Ok(listener) => return self.accept(listener, Door::Metrics).await,
                Err(_) => sleep(Duration::from_secs(10)).await,
            }
        }
    }

    async fn accept(self: Arc<Self>, listener: TcpListener, door: Door) {
        let connections = Connections::default();
        loop {
            match listener.accept().await {
                Ok((stream, source)) => {
                    drop(tokio::spawn(self.clone().serve(stream, source, door, connections.add(source.ip()))))
                }
                // Out of file descriptors, most likely. Timeouts will free some.
                Err(_) => sleep(Duration::from_millis(100)).await,
            }
        }
    }

    async fn serve(self: Arc<Self>, stream: TcpStream, source: SocketAddr, door: Door, mut place: Place) -> Option<()> {
        stream.set_nodelay(true).ok()?;
        let stream =
            place.run(timeout(HANDSHAKE_TIMEOUT, self.handshakes.accept(stream, source.ip()))).await?.ok()??;
        let grant = Grant::from_der(stream.get_ref().1.peer_certificates()?.first()?)?;
        let (kind, caller) = (Kind::of(&grant), Arc::new(Caller { grant, source: source.ip() }));
        let service = service_fn(|request| {
            let (server, caller) = (self.clone(), caller.clone());
            async move { Ok::<_, Infallible>(respond(server.answer(request, caller, door).await)) }
        });
        let connection = http1::Builder::new().serve_connection(TokioIo::new(stream), service);
        let connection = timeout(kind.limits().connection, connection);
        if matches!(kind, Kind::Worker | Kind::Reader) {
            return place.run(connection).await?.ok()?.ok();
        }
        drop(place);
        connection.await.ok()?.ok()
    }

    fn authorise(&self, caller: &Grant, method: &str, path: &str, door: Door) -> Result<Route> {
        self.agent.check_delegate(caller)?;
        let route = authorise(caller, method, path)?;
        let elsewhere =
            || Problem::new(Code::NotAllowed, "this port serves only metrics", format!("Use port {}", ports::AGENT));
        ensure!(door == Door::NodeApi || route.is_for_prometheus(), elsewhere());
        Ok(route)
    }

    fn route(&self, caller: &Caller, method: &str, path: &str, door: Door) -> Result<Route> {
        let (route, now) =
            (self.authorise(&caller.grant, method, path, door), self.agent.supervisor.machine.clock.now());
        self.audit.line(caller, method, path, route.as_ref().ok().copied(), now).inspect(|line| eprintln!("{line}"));
        let route = route?;
        let is_served = matches!(route, Route::Status) || self.serves_all_routes.load(Ordering::Relaxed);
        ensure!(is_served, "it has not accepted its seed");
        ensure!(matches!(route, Route::Status) || !self.agent.supervisor.is_restarting(), "its agent is restarting");
        Ok(route)
    }

    /// Answers a request. It takes a thread only once the caller is authorised and a small body has fully arrived.
    async fn answer(&self, request: Request<Incoming>, caller: Arc<Caller>, door: Door) -> Result<Answer> {
        let ((head, mut body), kind) = (request.into_parts(), Kind::of(&caller.grant));
        let Limits { time_limit, body: largest, .. } = kind.limits();
        let route = match self.route(&caller, head.method.as_str(), head.uri.path(), door) {
            Ok(route) => route,
            Err(refusal) => {
                tokio::spawn(body::discard(body, time_limit));
                return Err(refusal);
            }
        };
        let whole = match route.streams() {
            true => None,
            false => Some(
                body::read_whole(&mut body, largest, time_limit)
                    .await
                    .context("the request is too large or too slow")?,
            ),
        };
        // This answer comes from memory, so it need not queue behind the joins that cause it.
        if let (Route::FetchMesh, Some(request)) = (route, &whole) {
            self.agent.wait_for_newer_mesh(request).await;
            return self.agent.answer(&caller, route, head.uri.path(), &mut &request[..]);
        }
        let mut threads = &self.threads;
        if let (Route::FetchPolicy, Some(request)) = (route, &whole) {
            self.agent.wait_for_newer_policy(request).await;
            threads = &self.policy_threads;
        }
        let permit = timeout(time_limit, threads[kind as usize].clone().acquire_owned()).await;
        let (permit, agent) = (permit.map_err(|_| anyhow!("it is busy with other nodes"))??, self.agent.clone());
        let work = move || {
            let (_permit, path) = (permit, head.uri.path());
            let Some(whole) = whole else {
                let mut body = Arriving::new(body);
                let answer = agent.answer(&caller, route, path, &mut body);
                // Drain the body, or a client that is still sending gets a broken pipe instead of the response.
                io::copy(&mut body, &mut io::sink()).ok();
                return answer;
            };
            agent.answer(&caller, route, path, &mut &whole[..])
        };
        #[expect(clippy::disallowed_methods, reason = "each request is answered in a thread of its own")]
        spawn_blocking(work).await?
    }
}

/// Builds the response. A refusal is a [`Problem`] with status 403; any other error is one with status 503.
fn respond(answer: Result<Answer>) -> Response<Outgoing> {
    let (status, answer) = match answer.map_err(anyhow::Error::downcast::<Problem>) {
        Ok(answer) => (StatusCode::OK, answer),
        Err(Ok(refusal)) => (StatusCode::FORBIDDEN, Answer::Json(json!(refusal).to_string())),
        Err(Err(error)) => {
            let problem = Problem::new(Code::NotReady, format!("{error:#}"), "Try again");
            (StatusCode::SERVICE_UNAVAILABLE, Answer::Json(json!(problem).to_string()))
        }
    };
    let (kind, body) = match answer {
        Answer::Json(json) => ("application/json", body::whole(json)),
        Answer::Stream(reader) => ("application/octet-stream", body::streamed(reader)),
        Answer::Metrics(reader) => ("text/plain; version=0.0.4; charset=utf-8", body::streamed(reader)),
    };
    let mut response = Response::new(body);
    *response.status_mut() = status;
    response.headers_mut().insert("content-type", hyper::header::HeaderValue::from_static(kind));
    response
}

#[cfg(test)]
mod tests {
    use socket2::SockRef;

    use super::*;

    #[test]
    fn a_connection_whose_caller_has_vanished_ends_within_a_minute() {
        tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap().block_on(async {
            let listener = listen(Ipv4Addr::LOCALHOST, 0).await.unwrap();
            let _caller = TcpStream::connect(listener.local_addr().unwrap()).await.unwrap();
            let (accepted, _) = listener.accept().await.unwrap();
            let socket = SockRef::from(&accepted);
            let probing = socket.tcp_keepalive_interval().unwrap() * socket.tcp_keepalive_retries().unwrap();
            assert!(socket.keepalive().unwrap());
            assert!(socket.tcp_keepalive_time().unwrap() + probing <= Duration::from_mins(1));
        });
    }
}

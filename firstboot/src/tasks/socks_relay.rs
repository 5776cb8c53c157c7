//! A relay that adds the login for a SOCKS5 proxy (RFC 1928, 1929) for the control plane. haproxy handles HTTP proxies.

use std::{
    io::{self, Read, Write},
    net::{Ipv4Addr, Shutdown, TcpListener, TcpStream},
};

use anyhow::{Context, Result, ensure};
use kimg_model::decisions::plan::{Plan, ProxyProtocol, ProxyRelay};

use crate::system::{network, supervisor::Supervisor, task::Task, threads};

const VERSION: u8 = 5;
const NO_LOGIN: u8 = 0;
const BY_PASSWORD: u8 = 2;

pub fn start(plan: &Plan, supervisor: &Supervisor) -> Result<()> {
    let listen = |relay: ProxyRelay| {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, relay.listens_on));
        Ok((listener.with_context(|| format!("cannot listen on port {}", relay.listens_on))?, relay))
    };
    let relays = plan.proxy_relays().into_iter().filter(|relay| relay.protocol == ProxyProtocol::Socks5);
    for (listener, relay) in relays.map(listen).collect::<Result<Vec<_>>>()? {
        supervisor.spawn(Task::Proxy, move |_| {
            for client in listener.incoming().flatten() {
                let relay = relay.clone();
                let serve = move || {
                    let proxy = TcpStream::connect(relay.host.with_port(relay.port))?;
                    network::probe_while_idle(&proxy)?;
                    relay_connection(&client, &proxy, &relay.user, &relay.password)
                };
                // A component reports its own failed connections.
                threads::try_start(Box::new(move || drop(serve()))).ok();
            }
        });
    }
    Ok(())
}

fn relay_connection(mut client: &TcpStream, mut proxy: &TcpStream, user: &[u8], password: &[u8]) -> Result<()> {
    let [_, methods] = read(client)?;
    client.read_exact(&mut vec![0; methods.into()])?;
    proxy.write_all(&[VERSION, 2, NO_LOGIN, BY_PASSWORD])?;
    let [_, mut method] = read(proxy)?;
    if method == BY_PASSWORD {
        proxy.write_all(&[&[1, user.len().try_into()?], user, &[password.len().try_into()?], password].concat())?;
        ensure!(read(proxy)?[1] == 0, "the proxy refuses the login");
        method = NO_LOGIN;
    }
    client.write_all(&[VERSION, method])?;
    let pump = |mut from: &TcpStream, mut to: &TcpStream| {
        io::copy(&mut from, &mut to).ok();
        to.shutdown(Shutdown::Write).ok();
    };
    let (from, to) = (client.try_clone()?, proxy.try_clone()?);
    let sending = threads::try_start(Box::new(move || pump(&from, &to)))?;
    pump(proxy, client);
    sending.join().ok();
    Ok(())
}

fn read(mut stream: &TcpStream) -> io::Result<[u8; 2]> {
    let mut bytes = [0; 2];
    stream.read_exact(&mut bytes).map(|()| bytes)
}

#[cfg(test)]
mod tests {

    use super::*;

    fn pair() -> (TcpStream, TcpStream) {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        (TcpStream::connect(listener.local_addr().unwrap()).unwrap(), listener.accept().unwrap().0)
    }

    #[test]
    fn the_proxy_gets_the_login_and_the_client_needs_none() {
        let ((mut client, near), (far, mut proxy)) = (pair(), pair());
        client.write_all(b"\x05\x01\x00request").and_then(|()| client.shutdown(Shutdown::Write)).unwrap();
        proxy.write_all(b"\x05\x02\x01\x00answer").and_then(|()| proxy.shutdown(Shutdown::Write)).unwrap();
        relay_connection(&near, &far, b"me", b"word").unwrap();
        assert_eq!(io::read_to_string(proxy).unwrap(), "\x05\x02\x00\x02\x01\x02me\x04wordrequest");
        assert_eq!(io::read_to_string(client).unwrap(), "\x05\x00answer");
    }
}

use std::{
    net::{IpAddr, Ipv4Addr, TcpListener, UdpSocket},
    time::Duration,
};

use anyhow::{Result, ensure};
use coolmesh_lab::{CONTROL, WEB_PAGE, http::Request};
use coolmesh_schema::failure::FailureKind::{Conflict, Failed, Invalid};
use serde_json::{Value, json};

use super::{HOST, Host, about, create, with};
use crate::scene::eventually;

const LOOPBACK: IpAddr = IpAddr::V4(Ipv4Addr::LOCALHOST);

fn public(port: u16, protocol: &str) -> Value {
    json!({"host_ip": "0.0.0.0", "host_port": port, "container_port": 80, "protocol": protocol})
}

fn fetch(host: &Host, from: &str, address: IpAddr, port: u16) -> Result<()> {
    let request = Request { patience: Duration::from_secs(3), ..Request::get("any.test", "/") };
    let page = host.scene.in_network(from, || request.send((address, port).into()))?.checked()?.body;
    ensure!(page == WEB_PAGE, "{page}");
    Ok(())
}

/// Nothing holds the port, and no rule leads from it.
fn is_free(host: &Host, port: u16) -> Result<()> {
    let any = (Ipv4Addr::UNSPECIFIED, port);
    host.scene.in_network(HOST, || Ok((TcpListener::bind(any)?, UdpSocket::bind(any)?)))?;
    let rules = host.shell("nft --stateless list ruleset; iptables -t nat -S")?;
    let rule = rules.lines().find(|rule| rule.split([' ', ',']).any(|word| word == port.to_string()));
    ensure!(rule.is_none(), "{rule:?}");
    Ok(())
}

pub fn they_are_private_unless_asked_and_close_with_their_container(host: &Host) -> Result<()> {
    let outer = IpAddr::from(host.scene.manifest.host(HOST)?.address);
    let private = json!({"host_port": 8101, "container_port": 80});
    host.run("open", json!({"ports": [private, public(8102, ""), public(8103, "udp")]}))?;
    host.ok(about("restart", "open"))?;
    eventually("the public port", || fetch(host, CONTROL, outer, 8102))?;
    eventually("the private port", || fetch(host, HOST, LOOPBACK, 8101))?;
    assert!(fetch(host, CONTROL, outer, 8101).is_err());
    let usage = host.entry("host.containers", "open")?["usage"].take();
    assert!(usage["sent_bytes"].as_u64() > Some(0) && usage["received_bytes"].as_u64() > Some(0), "{usage}");

    let server = host.scene.in_container(HOST, "open", || Ok(UdpSocket::bind("0.0.0.0:80")?))?;
    let client = host.scene.in_network(CONTROL, || Ok(UdpSocket::bind("0.0.0.0:0")?))?;
    client.connect((outer, 8103))?;
    for socket in [&server, &client] {
        socket.set_read_timeout(Some(Duration::from_secs(1)))?;
    }
    eventually("a datagram and its answer", || {
        client.send(b"ping")?;
        server.send_to(b"pong", server.recv_from(&mut [0; 4])?.1)?;
        Ok(client.recv(&mut [0; 4])?)
    })?;
    drop(server);

    host.remove("open")?;
    eventually("the ports to close", || (8101..=8103).try_for_each(|port| is_free(host, port)))
}

pub fn a_failed_start_keeps_none(host: &Host) -> Result<()> {
    let owner = host.scene.in_network(HOST, || Ok(TcpListener::bind("0.0.0.0:8112")?))?;
    host.ok(create("late", json!({"ports": [public(8111, "tcp"), public(8112, "tcp")]})))?;
    host.rejects(about("start", "late"), Conflict, "TCP port 0.0.0.0:8112")?;
    is_free(host, 8111)?;
    drop(owner);

    // A file cannot be mounted over a folder, which only the runtime finds out.
    let ports = json!([public(8111, "tcp"), public(8111, "udp")]);
    host.ok(create("broken", json!({"ports": ports, "files": [{"path": "/www", "content": ""}]})))?;
    host.rejects(about("start", "broken"), Failed, "cannot start container broken")?;
    is_free(host, 8111)?;

    host.ok(about("start", "late"))?;
    eventually("the port to serve", || fetch(host, HOST, LOOPBACK, 8111))?;
    host.ok(create("astray", json!({"ports": [with(public(8113, ""), json!({"host_ip": "192.0.2.9"}))]})))?;
    host.rejects(about("start", "astray"), Invalid, "no such address")
}

pub fn port_53_of_every_address_leaves_the_hosts_own_dns_alone(host: &Host) -> Result<()> {
    let ports = ["tcp", "udp"]
        .map(|it| json!({"host_ip": "0.0.0.0", "host_port": 53, "container_port": 80, "protocol": it}));
    host.run("resolver", json!({"ports": ports, "networks": ["coolify-default-mesh"]}))?;
    let url = format!("http://{}:53/", host.scene.manifest.host(super::HOST)?.address);
    crate::scene::eventually("it to answer", || {
        host.scene.run(coolmesh_lab::NET, &["curl", "-sf", "--max-time", "2", &url])
    })?;
    host.inside("resolver", "nslookup -type=a resolver.default.coolify.internal")?;
    host.ok(json!({"type": "containers.delete", "id": "resolver", "force": true})).map(drop)
}

//! A made-up cluster, asked through the same bytes as a client would send.

mod agreement;
mod forwarding;
mod names;
mod protocol;
mod scope;
mod sockets;

use std::{
    net::{Ipv4Addr, SocketAddr},
    sync::Arc,
    time::Duration,
};

use coolmesh_mesh::SharedView;
use coolmesh_schema::facts::{
    Change, ContainerFact, ContainerState, EndpointFact, Fact, Health, HostFact, Member, MemberState,
};
use hickory_proto::{
    op::{Message, Query},
    rr::{Name, RecordType},
};
use tokio::net::UdpSocket;

use super::{
    Config, Dns, SharedRules, Sockets, Upstreams,
    responder::{Outcome, Responder, Transport},
    wire,
};

/// Ends a test that would otherwise hang; it is no measure of speed.
const DEADLINE: Duration = Duration::from_secs(30);
const LOOPBACK: SocketAddr = SocketAddr::new(std::net::IpAddr::V4(Ipv4Addr::LOCALHOST), 0);

/// Host `n` is `h<n>`, with the subnet 10.210.n.0/24. We are `h1`.
struct Cluster {
    view: SharedView,
    rules: SharedRules,
    responder: Arc<Responder>,
}

impl Cluster {
    fn new(regions: &[&str]) -> Self {
        let (view, config) = (SharedView::default(), config(&[]));
        let responder = Arc::new(Responder::new(&config, LOOPBACK, Vec::new(), view.clone()));
        let cluster = Self { view, rules: config.rules, responder };
        for (n, region) in (1..).zip(regions) {
            let host = HostFact {
                resources: None,
                name: format!("h{n}"),
                region: region.parse().unwrap(),
                subnet: format!("10.210.{n}.0/24").parse().unwrap(),
                mesh_address: ([192, 0, 2, n], 8787).into(),
                wireguard: None,
                version: String::new(),
            };
            cluster.put(n, Fact::Host(host));
            cluster.set_member(n, MemberState::Alive, None);
        }
        cluster
    }

    fn put(&self, host: u8, fact: Fact) {
        self.view.update(|view| view.apply(&format!("h{host}").parse().unwrap(), Change::Put(fact)));
    }

    fn set_member(&self, host: u8, state: MemberState, round_trip_us: Option<u64>) {
        let id = format!("h{host}").parse().unwrap();
        let member = Member { id, state, region: None, address: None, round_trip_us, lag: 0 };
        self.view.update(|view| view.set_member(member));
    }

    /// Runs the container `<service>-<host>` at 10.210.host.10, as an endpoint of `service`.
    fn run_replica(&self, host: u8, service: &str) -> (ContainerFact, EndpointFact) {
        let container = container(&format!("{service}-{host}"), [10, 210, host, 10]);
        let endpoint = EndpointFact {
            container: Some(container.name.clone()),
            ..endpoint(service, container.address, 80)
        };
        self.put(host, Fact::Container(container.clone()));
        self.put(host, Fact::Endpoint(endpoint.clone()));
        (container, endpoint)
    }

    fn register_many(&self, service: &str, count: u32) {
        for n in 0..count {
            self.put(1, Fact::Endpoint(endpoint(service, Ipv4Addr::from_bits(0x0a00_0000 + n), 80)));
        }
    }

    fn respond(&self, packet: &[u8], source: [u8; 4], transport: Transport) -> Option<Vec<u8>> {
        let mut out = Vec::new();
        match self.responder.respond(packet, source.into(), transport, &mut Vec::new(), &mut out) {
            Outcome::Ready => Some(out),
            Outcome::Silence | Outcome::Forward(_) => None,
        }
    }

    /// `None` if the query was forwarded.
    fn ask_from(&self, source: [u8; 4], name: &str, record: RecordType) -> Option<Message> {
        let reply = self.respond(&query(name, record).to_vec().unwrap(), source, Transport::Tcp)?;
        Some(Message::from_vec(&reply).unwrap())
    }

    /// Asks for `<name>.coolify.internal`, and returns its [`summary`].
    fn ask(&self, name: &str, record: RecordType) -> String {
        summary(&self.ask_from([127, 0, 0, 1], &format!("{name}.coolify.internal."), record).unwrap())
    }

    async fn serve(&self, upstreams: &[SocketAddr]) -> Dns {
        Dns::start(&Sockets::bind(LOOPBACK).unwrap(), &config(upstreams), self.view.clone()).unwrap()
    }
}

fn config(upstreams: &[SocketAddr]) -> Config {
    Config {
        host: "h1".parse().unwrap(),
        pool: "10.210.0.0/16".parse().unwrap(),
        subnet: "10.210.1.0/24".parse().unwrap(),
        has_overlay: false,
        upstreams: Upstreams::Fixed(upstreams.to_vec()),
        rules: SharedRules::default(),
    }
}

fn container(name: &str, address: [u8; 4]) -> ContainerFact {
    ContainerFact {
        id: name.into(),
        name: name.parse().unwrap(),
        namespace: Some("prod".parse().unwrap()),
        address: address.into(),
        image: String::new(),
        state: ContainerState::Running,
        exit_code: None,
        restarts: 0,
        backing_off: false,
        health: Health::Unchecked,
        health_detail: None,
        labels: Default::default(),
    }
}

fn endpoint(service: &str, address: Ipv4Addr, port: u16) -> EndpointFact {
    EndpointFact {
        id: format!("{service}-{address}-{port}").parse().unwrap(),
        service: service.parse().unwrap(),
        namespace: "prod".parse().unwrap(),
        address,
        port,
        container: None,
        healthy: true,
        draining: false,
        release: None,
    }
}

pub fn query(name: &str, record: RecordType) -> Message {
    let mut query = Message::query();
    query.metadata.recursion_desired = true;
    let name = Name::from_labels(name.split_terminator('.').map(str::as_bytes)).unwrap();
    query.add_query(Query::query(name, record));
    query
}

/// The answers' data, sorted; or else the response code, and the zone of the SOA if there is one.
fn summary(reply: &Message) -> String {
    let mut data: Vec<_> = reply.answers.iter().map(|record| record.data.to_string()).collect();
    data.sort();
    if data.is_empty() {
        data.push(format!("{:?}", reply.metadata.response_code));
        let soas = reply.authorities.iter().filter(|record| record.record_type() == RecordType::SOA);
        data.extend(soas.map(|record| record.name.to_string()));
    }
    data.join(" | ")
}

async fn client(server: &Dns) -> UdpSocket {
    let socket = UdpSocket::bind((server.address().ip(), 0)).await.unwrap();
    socket.connect(server.address()).await.unwrap();
    socket
}

async fn receive(socket: &UdpSocket) -> Message {
    let mut buffer = [0; 4096];
    let len = tokio::time::timeout(DEADLINE, socket.recv(&mut buffer)).await.unwrap().unwrap();
    Message::from_vec(&buffer[..len]).unwrap()
}

async fn over_udp(server: &Dns, query: &Message) -> Message {
    let socket = client(server).await;
    socket.send(&query.to_vec().unwrap()).await.unwrap();
    let reply = receive(&socket).await;
    assert_eq!(reply.metadata.id, query.metadata.id);
    reply
}

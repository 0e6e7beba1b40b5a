//! Asking one DNS server one question.

use std::{
    net::{Ipv4Addr, SocketAddr, UdpSocket},
    time::Duration,
};

use anyhow::{Context, Result, ensure};
use hickory_proto::{
    op::{Message, Query, ResponseCode},
    rr::{Name, RecordType},
};

/// Whether the server gives `address` for `name`. Silence or a server's failure is an error, not a no.
pub fn gives(server: SocketAddr, name: &str, address: Ipv4Addr) -> Result<bool> {
    let mut query = Message::query();
    query.add_query(Query::query(Name::from_ascii(name)?, RecordType::A));
    let socket = UdpSocket::bind((Ipv4Addr::LOCALHOST, 0))?;
    socket.set_read_timeout(Some(Duration::from_secs(1)))?;
    socket.connect(server)?;
    socket.send(&query.to_vec()?)?;

    let mut buffer = [0; 512];
    let len = socket.recv(&mut buffer).with_context(|| format!("{server} does not answer DNS"))?;
    let reply = Message::from_vec(&buffer[..len])?;
    let code = reply.metadata.response_code;
    ensure!(reply.metadata.id == query.metadata.id, "{server} answered another query");
    ensure!(matches!(code, ResponseCode::NoError | ResponseCode::NXDomain), "{server} answered {code}");
    Ok(reply.answers.iter().any(|record| record.data.ip_addr() == Some(address.into())))
}

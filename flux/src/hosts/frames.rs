//! gRPC's framing of messages: a flag for compression, a length, and the bytes.
//!
//! tonic's own keeps two buffers for the life of a stream, each as large as the largest message that it
//! has held. This keeps nothing between messages.

use bytes::{Buf, BufMut, Bytes, BytesMut};
use coolmesh_schema::agent::{AgentMessage, FluxMessage, MAX_MESSAGE_BYTES, flux_message};
use prost::Message;

use crate::routing::End;

const HEAD_BYTES: usize = 5;

pub fn encode(batch: Vec<flux_message::Kind>) -> Bytes {
    let mut frames = Vec::with_capacity(batch.iter().map(|kind| HEAD_BYTES + kind.encoded_len()).sum());
    for kind in batch {
        let message = FluxMessage { kind: Some(kind) };
        frames.put_u8(0);
        frames.put_u32(message.encoded_len().try_into().expect("a message is bounded by a request's body"));
        message.encode(&mut frames).expect("a vector grows");
    }
    frames.into()
}

#[derive(Default)]
pub struct Decoder {
    unread: BytesMut,
}

impl Decoder {
    pub fn push(&mut self, bytes: &[u8]) {
        self.unread.extend_from_slice(bytes);
    }

    /// `None` until a whole message is there.
    pub fn pop(&mut self) -> Result<Option<AgentMessage>, End> {
        let Some(&[compressed, length @ ..]) = self.unread.first_chunk::<HEAD_BYTES>() else {
            return Ok(None);
        };
        let length = u32::from_be_bytes(length) as usize;
        if compressed != 0 {
            return Err(End::Malformed("a message is compressed"));
        }
        if length > MAX_MESSAGE_BYTES {
            return Err(End::Malformed("a message is too large"));
        }
        if self.unread.len() < HEAD_BYTES + length {
            return Ok(None);
        }
        self.unread.advance(HEAD_BYTES);
        let message = self.unread.split_to(length).freeze();
        if self.unread.is_empty() {
            self.unread = BytesMut::new();
        }
        AgentMessage::decode(message).map(Some).map_err(|_| End::Malformed("a message cannot be decoded"))
    }
}

#[cfg(test)]
mod tests {
    use coolmesh_schema::agent::{Item, agent_message::Kind};

    use super::*;

    fn pop(bytes: &[u8]) -> Result<Option<AgentMessage>, End> {
        Decoder { unread: bytes.into() }.pop()
    }

    #[test]
    fn messages_are_found_wherever_the_bytes_are_cut_and_no_buffer_is_kept() {
        let item = AgentMessage { kind: Some(Kind::Item(Item { call: 7, json: "[1]".into() })) };
        let sent = [item.clone(), AgentMessage::default(), item];
        let frame = |message: &AgentMessage| {
            [vec![0, 0, 0, 0, message.encoded_len().try_into().unwrap()], message.encode_to_vec()].concat()
        };
        let bytes: Vec<u8> = sent.iter().flat_map(frame).collect();
        for size in 1..=bytes.len() {
            let (mut decoder, mut found) = (Decoder::default(), Vec::new());
            for piece in bytes.chunks(size) {
                decoder.push(piece);
                found.extend(std::iter::from_fn(|| decoder.pop().unwrap()));
            }
            assert_eq!(found, sent);
            assert!(!decoder.unread.try_reclaim(1));
        }
    }

    #[test]
    fn a_bad_frame_is_named_as_soon_as_it_shows() {
        assert_eq!(pop(&[0, 4, 0, 0, 0]), Ok(None));
        assert_eq!(pop(&[0, 4, 0, 0, 1]), Err(End::Malformed("a message is too large")));
        assert_eq!(pop(&[1, 0, 0, 0, 9]), Err(End::Malformed("a message is compressed")));
        assert_eq!(pop(&[0, 0, 0, 0, 1, 0xff]), Err(End::Malformed("a message cannot be decoded")));
    }
}

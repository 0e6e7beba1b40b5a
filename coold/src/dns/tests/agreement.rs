//! The claim that the property tests and the fuzzer both try to break.

use std::net::Ipv4Addr;

use hickory_proto::op::Message;

use super::wire::{self, Answer, Question, Rejection, Reply};

/// Panics unless our own reader and writer do with `packet` what hickory does.
pub fn assert_agrees_with_hickory(packet: &[u8]) {
    let read = Question::read_any(packet);
    if let Some(plain) = Question::read_plain(packet) {
        assert_eq!(Ok(plain), read);
    }
    let question = match read {
        Ok(question) => question,
        Err(Rejection::Ignore) => return,
        Err(Rejection::Reply(rejection)) => {
            let mut out = Vec::new();
            wire::write_message(&rejection, 512, &mut out);
            assert_eq!(out[..2], packet[..2]);
            return;
        }
    };

    let addresses: Vec<_> = (0..u32::from(question.id % 100)).map(Ipv4Addr::from_bits).collect();
    let zone = question.name.text().rfind('.').map_or(0, |dot| dot + 1);
    for answer in [Answer::Addresses(&addresses), Answer::Empty { zone }, Answer::Missing { zone }] {
        let reply = Reply { question: &question, answer: &answer, recursion_available: question.id > 30_000 };
        let (limit, mut out) = (question.udp_limit(), Vec::new());
        assert!(reply.write_plain(limit, &mut out));
        assert!(out.len() <= limit.into());

        let ours = Message::from_vec(&out).expect("hickory reads what we write");
        let mut expected = reply.to_message();
        if ours.answers.len() < expected.answers.len() {
            assert!(out.len() + wire::SMALLEST_RECORD_BYTES > limit.into(), "another record would fit");
            expected.answers.truncate(ours.answers.len());
            expected.metadata.truncation = true;
        }
        // hickory compares names without case and records without TTL; their bytes have both.
        assert_eq!(ours.to_vec().ok(), Some(expected.to_vec().expect("hickory writes the reply")));
    }
}
